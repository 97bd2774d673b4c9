#include "loader/foreign/torch_plugin.h"

#include <dlfcn.h>

#include <cstdlib>

#include "loader/names.h"

namespace aotc::loader {
namespace {

namespace fs = std::filesystem;

/// Of the library or the program that this code is in.
fs::path ownDirectory() {
  Dl_info info{};
  std::error_code ignored;
  if (dladdr(reinterpret_cast<void*>(&ownDirectory), &info) != 0 && info.dli_fname != nullptr &&
      fs::path(info.dli_fname).filename().string().find(".so") != std::string::npos) {
    return fs::weakly_canonical(info.dli_fname, ignored).parent_path();
  }
  return fs::read_symlink("/proc/self/exe", ignored).parent_path();
}

const aotc_torch_plugin* open() {
  const fs::path path = findTorchPlugin();
  // Lazily, so that another torch is met by the check below, and not by a missing symbol.
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* query = library != nullptr ? dlsym(library, "aotc_torch_query_v1") : nullptr;
  if (query == nullptr) {
    throw Error(Code::Incompatible, "the libtorch plug-in cannot be opened: ", dlerror(),
                AOTC_TORCH_HOW_TO_BUILD);
  }
  const aotc_torch_plugin* plugin = reinterpret_cast<decltype(&aotc_torch_query_v1)>(query)();
  if (const char* problem = plugin->check_version()) {
    throw Error(Code::Incompatible, path.string(), " ", problem, AOTC_TORCH_HOW_TO_BUILD);
  }
  return plugin;
}

}  // namespace

fs::path findTorchPlugin() {
  if (const char* named = std::getenv("AOTC_TORCH_PLUGIN"); named != nullptr && *named != '\0') {
    return named;
  }
  const fs::path own = ownDirectory();
  // As installed, and then as in a build directory.
  for (const char* place : {".", "../lib", "torch", "../loader/torch"}) {
    const fs::path path = (own / place / AOTC_TORCH_PLUGIN_FILE).lexically_normal();
    if (std::error_code ignored; fs::exists(path, ignored)) return path;
  }
  return AOTC_TORCH_PLUGIN_FILE;
}

const aotc_torch_plugin& openTorchPlugin() {
  static const aotc_torch_plugin* const plugin = open();
  return *plugin;
}

void loadOperatorLibrary(const char* path) {
  if (path == nullptr) throw Error(Code::BadInput, "an operator library's path is a null pointer");
  // First, so that the library finds libtorch loaded.
  openTorchPlugin();
  if (dlopen(fs::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) {
    throw Error(Code::Io, "cannot load the operator library: ", dlerror());
  }
}

}  // namespace aotc::loader
