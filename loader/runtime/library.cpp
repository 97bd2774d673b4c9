#include "loader/runtime/library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>

#include "loader/names.h"

namespace aotc::loader {
namespace {

Descriptor sealedCopyOf(const Pieces& code) {
  constexpr unsigned kFlags = MFD_CLOEXEC | MFD_ALLOW_SEALING;
  constexpr unsigned kExecutable = 0x10;  // MFD_EXEC, which kernels before 6.3 reject.
  Descriptor file(memfd_create("aotc-model", kFlags | kExecutable));
  if (!file.valid()) file = Descriptor(memfd_create("aotc-model", kFlags));
  if (!file.valid()) throwErrno("create a memory file for the model's code");
  writeAll(file, code);
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) <
      0) {
    throwErrno("seal the model's code");
  }
  return file;
}

/// `dlopen` matches libraries by name, and one that was loaded through a descriptor keeps that name
/// after the descriptor's number has been reused.
std::string unusedNameFor(const Descriptor& file) {
  // A debugger would take "self" to mean itself.
  std::error_code error;
  const std::string process = std::filesystem::read_symlink("/proc/self", error);
  if (error) throw Error(Code::Io, "loading a model needs /proc, which is not mounted");
  for (std::string directory = concat("/proc/", process, "/fd/");; directory += "./") {
    std::string name = concat(directory, file.get());
    void* other = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (other == nullptr) return name;
    dlclose(other);
  }
}

/// perf, and a debugger with a core file, read symbols after the process has gone. Returns the path
/// of a new file, which only this user can write.
std::string keptCopyOf(const Pieces& code, const char* directory) {
  constexpr std::string_view kSuffix = ".so";
  std::string path = std::filesystem::absolute(directory) / concat("aotc-XXXXXX", kSuffix);
  const Descriptor file(mkostemps(path.data(), kSuffix.size(), O_CLOEXEC));
  if (!file.valid()) throwErrno(concat("create a file in ", directory, ", the AOTC_CODE_DIR"));
  writeAll(file, code);
  return path;
}

}  // namespace

Library::Library(const Pieces& code) {
  const char* directory = secure_getenv("AOTC_CODE_DIR");
  const bool keeps = directory != nullptr && *directory != '\0';
  if (!keeps) file_ = sealedCopyOf(code);
  {
    // A child would find the dynamic linker's lists locked, or half changed.
    const auto lock = holdOffForks();
    const std::string path = keeps ? keptCopyOf(code, directory) : unusedNameFor(file_);
    handle_.reset(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
  }
  if (!handle_) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the message belongs to this thread.
    throw Error(Code::Incompatible, "cannot load the model's code: ", dlerror());
  }
  const auto query = reinterpret_cast<aotc_abi_query>(dlsym(handle_.get(), AOTC_ABI_QUERY_SYMBOL));
  const aotc_abi_model* model = query != nullptr ? query(AOTC_ABI_VERSION) : nullptr;
  if (model == nullptr) {
    throw Error(Code::Incompatible, "the model's code does not support ABI version ",
                AOTC_ABI_VERSION, "; upgrade aotc");
  }
  functions_ = {model->functions, model->function_count};
  cudaCode_ = model->cuda;
}

const aotc_abi_cuda_code& Library::cudaCode() const {
  if (cudaCode_ == nullptr) throw Error(Code::Corrupt, "the model's code has no CUDA kernels");
  return *cudaCode_;
}

aotc_abi_run Library::function(size_t index) const {
  if (index >= functions_.size()) {
    throw Error(Code::Corrupt, "the model's code has no function ", index);
  }
  return functions_[index];
}

void Library::Close::operator()(void* handle) const {
  const auto lock = holdOffForks();
  dlclose(handle);
}

}  // namespace aotc::loader
