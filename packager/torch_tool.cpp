#include "packager/torch_tool.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "ir/error.h"
#include "loader/torch_plugin.h"

namespace aotc::packager {

namespace fs = std::filesystem;

TemporaryFile::TemporaryFile() {
  std::string name = fs::temp_directory_path() / "aotc-XXXXXX";
  const int file = mkstemp(name.data());
  if (file < 0) throw UserError("cannot create {}: {}", name, std::strerror(errno));
  close(file);
  path_ = name;
}

TemporaryFile::~TemporaryFile() {
  std::error_code ignored;
  if (!path_.empty()) fs::remove(path_, ignored);
}

TemporaryFile runTorchTool(const std::string& command, const std::vector<fs::path>& libraries,
                           const std::vector<std::string>& arguments) {
  TemporaryFile output;
  const fs::path plugin = loader::findTorchPlugin();
  std::vector<std::string> words = {plugin.parent_path() / "aotc-torch", output.path(), command};
  words.insert(words.end(), libraries.begin(), libraries.end());
  words.emplace_back("--");
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);

  pid_t child = 0;
  if (const int error =
          posix_spawnp(&child, pointers[0], nullptr, nullptr, pointers.data(), environ)) {
    throw UserError("cannot run {}, a part of the libtorch plug-in: {}{}", words[0],
                    std::strerror(error), AOTC_TORCH_HOW_TO_BUILD);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status == 0) return output;
  if (WIFSIGNALED(status)) {
    throw UserError("{} was killed by signal {}", words[0], WTERMSIG(status));
  }
  std::ostringstream message;
  message << std::ifstream(output.path()).rdbuf();
  if (!message.str().empty()) throw UserError("{}", message.str());
  throw UserError("{} ended with status {}", words[0], WEXITSTATUS(status));
}

}  // namespace aotc::packager
