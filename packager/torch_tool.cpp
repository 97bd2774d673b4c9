#include "packager/torch_tool.h"

#include <fstream>
#include <sstream>

#include "ir/error.h"
#include "loader/torch_plugin.h"
#include "support/process.h"

namespace aotc::packager {

namespace fs = std::filesystem;

void runTorchTool(const std::string& output, const std::string& command,
                  const std::vector<fs::path>& libraries,
                  const std::vector<std::string>& arguments) {
  const fs::path plugin = loader::findTorchPlugin();
  std::vector<std::string> words = {plugin.parent_path() / "aotc-torch", output, command};
  words.insert(words.end(), libraries.begin(), libraries.end());
  words.emplace_back("--");
  words.insert(words.end(), arguments.begin(), arguments.end());
  const char* help = "\n  it is a part of the libtorch plug-in" AOTC_TORCH_HOW_TO_BUILD;
  const int status = support::Process(words, {.help = help}).wait();
  if (status == 0) return;
  std::ostringstream message;
  message << std::ifstream(output).rdbuf();
  if (!message.str().empty()) throw UserError("{}", message.str());
  throw UserError("{} ended with status {}", words[0], status);
}

}  // namespace aotc::packager
