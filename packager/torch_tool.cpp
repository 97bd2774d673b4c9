#include "packager/torch_tool.h"

#include <fstream>
#include <sstream>

#include "loader/foreign/torch_plugin.h"
#include "packager/python.h"
#include "support/compiler_error.h"
#include "support/process.h"

namespace aotc::packager {

namespace fs = std::filesystem;

void runTorchTool(const std::string& output, const std::string& command,
                  const std::vector<fs::path>& libraries,
                  const std::vector<std::string>& arguments) {
  const fs::path plugin = loader::findTorchPlugin();
  std::vector<std::string> words = {plugin.parent_path() / "aotc-torch"};
  const char* help = "\n  it is a part of the libtorch plug-in" AOTC_TORCH_HOW_TO_BUILD;
  // A wheel has no plug-in, but Python's torch knows the schemas too.
  if (command == "schemas" && !plugin.has_parent_path()) {
    words = {findPython(), "-P", "-m", "aotc._schemas"};
    help = "\n  it stands in for the libtorch plug-in, which was not found" AOTC_TORCH_HOW_TO_BUILD;
  }
  words.insert(words.end(), {output, command});
  words.insert(words.end(), libraries.begin(), libraries.end());
  words.emplace_back("--");
  words.insert(words.end(), arguments.begin(), arguments.end());
  const int status =
      withErrorContext("", [&] { return support::Process(words, {.help = help}).wait(); });
  if (status == 0) return;
  std::ostringstream message;
  message << std::ifstream(output).rdbuf();
  if (!message.str().empty()) throw UserError("{}", message.str());
  throw UserError("{} ended with status {}{}", words[0], status, help);
}

}  // namespace aotc::packager
