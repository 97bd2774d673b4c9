#include <fmt/format.h>

#include <fstream>

#include "cli/commands.h"
#include "ir/error.h"

namespace aotc::cli {

void execute(const ConfigCommand& command) {
  namespace fs = std::filesystem;
  // Paths start from the executable, so that an installation can be moved.
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  std::string include = AOTC_BINDIR_TO_INCLUDEDIR;
  std::string library = AOTC_BINDIR_TO_LIBDIR;
  if (std::ifstream uninstalled(here / "uninstalled-paths.txt"); uninstalled) {
    std::getline(uninstalled, include);
    std::getline(uninstalled, library);
  }
  const auto directoryWith = [&here](const std::string& directory, const char* file) {
    const fs::path path = (here / directory).lexically_normal();
    if (!fs::exists(path / file)) throw UserError("{} is not installed", (path / file).string());
    return path.string();
  };

  std::vector<std::string> flags;
  if (command.cflags) flags.push_back("-I" + directoryWith(include, "aotc/aotc.h"));
  if (command.libs) {
    flags.push_back(
        fmt::format("-L{0} -Wl,-rpath,{0} -laotc", directoryWith(library, "libaotc.so")));
  }
  fmt::print("{}\n", fmt::join(flags, " "));
}

}  // namespace aotc::cli
