#include "loader/cuda/shared_object.h"

#include <dlfcn.h>

#include <cstdlib>

#include "loader/names.h"

namespace aotc::loader::cuda {
namespace {

/// The toolkit's installer does not always tell the dynamic linker of it.
constexpr std::string_view kToolkitLibraries = "/usr/local/cuda/lib64/";

std::string lastError() {
  const char* text = dlerror();  // NOLINT(concurrency-mt-unsafe): it belongs to this thread.
  return text != nullptr ? text : "unknown error";
}

}  // namespace

SharedObject::SharedObject(const char* variable, std::span<const char* const> names,
                           std::span<const std::filesystem::path> folders) {
  if (const char* chosen = secure_getenv(variable)) {
    if (*chosen == '\0') throw Error(Code::Device, variable, " is empty");
    if (!open(chosen, 0)) throw Error(Code::Device, variable, ": ", lastError());
    return;
  }
  for (const char* name : names) {
    if (open(name, RTLD_NOLOAD)) return;
  }
  // A process holds one library of each name. If the system's came first, a later `import torch`
  // would get that in place of the one that it was built for.
  for (const std::filesystem::path& folder : folders) {
    for (const char* name : names) {
      if (open(folder / name, 0)) return;
    }
  }
  std::string why;
  for (const char* name : names) {
    if (open(name, 0)) return;
    if (why.empty()) why = lastError();
    if (open(concat(kToolkitLibraries, name), 0)) return;
  }
  throw Error(Code::Device, why);
}

bool SharedObject::open(const std::string& path, int flags) {
  path_ = path;
  handle_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
  return handle_ != nullptr;
}

void* SharedObject::symbol(const char* name) const { return dlsym(handle_, name); }

void SharedObject::throwMissing(const char* name) const {
  throw Error(Code::Device, path_, " has no function ", name);
}

}  // namespace aotc::loader::cuda
