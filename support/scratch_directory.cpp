#include "support/scratch_directory.h"

#include <cstdlib>
#include <cstring>

#include "ir/error.h"

namespace aotc::support {
namespace {

std::string makeDirectory() {
  const char* named = secure_getenv("TMPDIR");
  const char* parent = named != nullptr && *named != '\0' ? named : "/tmp";
  std::string path = std::filesystem::absolute(parent) / "aotc-XXXXXX";
  if (mkdtemp(path.data()) != nullptr) return path;
  throw UserError(
      "cannot create temporary files in {}: {}\n  help: set TMPDIR to a writable directory", parent,
      std::strerror(errno));
}

}  // namespace

ScratchDirectory::ScratchDirectory()
    : cleanup_([this] { loader::discard(path_); }, [this] { path_ = makeDirectory(); }) {}

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace aotc::support
