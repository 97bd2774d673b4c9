#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace aotc::packager {

/// Writes the compiler's stages to numbered files.
class Dump {
 public:
  /// With an empty path it writes nothing. Otherwise it removes the stages of an earlier dump.
  explicit Dump(std::filesystem::path directory);

  bool isWanted() const { return !directory_.empty(); }
  /// A stage that changed nothing takes a number, but no file.
  void stage(std::string_view name, std::string_view extension,
             const std::function<std::string()>& text);

 private:
  std::filesystem::path directory_;
  int count_ = 0;
  std::string previous_;
};

}  // namespace aotc::packager
