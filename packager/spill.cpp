#include "packager/spill.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <system_error>

#include "support/compiler_error.h"
#include "support/file.h"
#include "support/scratch_directory.h"

namespace aotc::packager {

support::Mapping spillFile(size_t size) {
  if (size == 0) return {};
  // The mapping outlasts the file's name.
  const support::ScratchDirectory scratch;
  const auto check = [&](int cause) {
    if (cause == 0) return;
    throw UserError("cannot keep {} bytes of weights in {}: {}\n  help: set TMPDIR", size,
                    scratch.path(), std::generic_category().message(cause));
  };
  const support::Descriptor file(
      open(scratch.file("weights").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  check(file.valid() ? 0 : errno);
  // A full disk would otherwise be a signal, at some later store.
  check(posix_fallocate(file.get(), 0, static_cast<off_t>(size)));
  support::Mapping mapping = support::Mapping::ofFile(file.get(), size);
  const void* shared =
      mmap(mapping.data(), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0);
  check(shared != MAP_FAILED ? 0 : errno);
  madvise(mapping.data(), size, MADV_HUGEPAGE);  // Only advice, so it may fail.
  return mapping;
}

}  // namespace aotc::packager
