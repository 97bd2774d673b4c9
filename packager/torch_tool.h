// Runs `aotc-torch`, the program beside the libtorch plug-in. The compiler never loads libtorch or
// a user's library itself, so that neither their LLVM nor their faults can reach it.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace aotc::packager {

/// An empty file, which is removed with this.
class TemporaryFile {
 public:
  TemporaryFile();
  TemporaryFile(TemporaryFile&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  ~TemporaryFile();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// loader/torch/tool.cpp lists the commands. Throws UserError, with the program's message if it
/// fails.
TemporaryFile runTorchTool(const std::string& command,
                           const std::vector<std::filesystem::path>& libraries,
                           const std::vector<std::string>& arguments);

}  // namespace aotc::packager
