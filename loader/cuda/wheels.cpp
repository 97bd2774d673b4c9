#include "loader/cuda/wheels.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>

namespace aotc::loader::cuda {
namespace {

namespace fs = std::filesystem;

/// Sorted, and none if the folder cannot be read.
std::vector<fs::path> childrenOf(const fs::path& folder) {
  std::vector<fs::path> children;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; next != end; next.increment(error)) {
    children.push_back(next->path());
  }
  std::ranges::sort(children);
  return children;
}

/// The library or the program that this code is linked into.
fs::path ownFile() {
  Dl_info info{};
  link_map* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&ownFile), &info, reinterpret_cast<void**>(&map),
          RTLD_DL_LINKMAP);
  std::error_code error;
  return fs::canonical(map != nullptr && *map->l_name != '\0' ? map->l_name : "/proc/self/exe",
                       error);
}

}  // namespace

std::vector<fs::path> findWheelFolders() {
  std::vector<fs::path> folders;
  const auto addPackages = [&](const fs::path& packages) {
    for (const fs::path& wheel : childrenOf(packages / "nvidia")) folders.push_back(wheel / "lib");
  };
  const auto addPrefix = [&](const fs::path& prefix) {
    if (!prefix.is_absolute()) return;
    for (const fs::path& python : childrenOf(prefix / "lib")) {
      if (python.filename().string().starts_with("python")) addPackages(python / "site-packages");
    }
  };

  // It lies in bin/ or lib/ of a prefix. That of our wheel is the package's own folder.
  const fs::path prefix = ownFile().parent_path().parent_path();
  if (prefix.filename() == "aotc") addPackages(prefix.parent_path());
  addPrefix(prefix);
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const char* active = secure_getenv(variable)) addPrefix(active);
  }
  return folders;
}

}  // namespace aotc::loader::cuda
