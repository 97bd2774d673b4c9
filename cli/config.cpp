#include <fmt/format.h>

#include <fstream>

#include "cli/command_line.h"
#include "cli/commands.h"
#include "support/compiler_error.h"

namespace aotc::cli {
namespace {

/// As pkg-config does it, so that make, `eval` and Python's shlex read one word.
std::string escaped(std::string_view path) {
  constexpr std::string_view kSpecial = " \t!\"#$&'()*;<>?[\\]`{|}";
  std::string word;
  for (const char c : path) {
    if (kSpecial.find(c) != std::string_view::npos) word += '\\';
    word += c;
  }
  return word;
}

}  // namespace

void execute(const ConfigCommand& command) {
  namespace fs = std::filesystem;
  // Paths start from the executable, so that an installation can be moved.
  const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
  std::string include = AOTC_BINDIR_TO_INCLUDEDIR;
  std::string library = AOTC_BINDIR_TO_LIBDIR;
  std::string backends = library + "/triton-backends";
  if (std::ifstream uninstalled(here / "uninstalled-paths.txt"); uninstalled) {
    std::getline(uninstalled, include);
    std::getline(uninstalled, library);
    std::getline(uninstalled, backends);
  }
  const auto directoryWith = [&here](const std::string& directory, const char* file) {
    const fs::path path = (here / directory).lexically_normal();
    if (!fs::exists(path / file)) throw UserError("{} is not installed", (path / file).string());
    return path.string();
  };

  if (command.cmakeDir) {
    return fmt::print("{}\n", directoryWith(library + "/cmake/aotc", "aotcConfig.cmake"));
  }
  if (command.tritonBackends) {
    return fmt::print("{}\n", directoryWith(backends, "aotc/libtriton_aotc.so"));
  }
  std::vector<std::string> flags;
  if (command.cflags) flags.push_back("-I" + escaped(directoryWith(include, "aotc/aotc.h")));
  if (command.libs) {
    const std::string directory = escaped(directoryWith(library, "libaotc.so"));
    // -Wl would cut it at a comma.
    const char* rpath =
        directory.find(',') == std::string::npos ? "-Wl,-rpath," : "-Xlinker -rpath -Xlinker ";
    flags.push_back(fmt::format("-L{0} {1}{0} -laotc", directory, rpath));
  }
  if (flags.empty()) throw UsageError("config needs an option\n  help: see `aotc config --help`");
  fmt::print("{}\n", fmt::join(flags, " "));
}

}  // namespace aotc::cli
