#include "cli/output.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include "support/compiler_error.h"

namespace aotc::cli {

namespace fs = std::filesystem;

void checkOutputPlace(const fs::path& output) {
  if (output == "-") throw UserError("this cannot go to standard output\n  help: name a file");
  const fs::path directory = fs::absolute(output / "").parent_path().parent_path();
  if (!fs::is_directory(directory)) {
    throw UserError("{}: there is no directory {}", output.string(), directory.string());
  }
  if (faccessat(AT_FDCWD, directory.c_str(), W_OK | X_OK, AT_EACCESS) == 0) return;
  const char* cause = std::strerror(errno);
  throw UserError("{}: cannot write in {}: {}\n  help: choose another place for the output",
                  output.string(), directory.string(), cause);
}

void checkOutputFile(const fs::path& output) {
  if (fs::is_directory(output)) throw UserError("{}: this is a directory", output.string());
  if (fs::is_other(output)) {
    throw UserError("{}: will not replace a device, pipe or socket", output.string());
  }
  checkOutputPlace(output);
}

void refuseReplacing(const fs::path& source, std::string_view what, const fs::path& output) {
  std::error_code missing;
  if (!fs::equivalent(source, output, missing)) return;
  throw UserError("{}: the output would replace {}", output.string(), what);
}

}  // namespace aotc::cli
