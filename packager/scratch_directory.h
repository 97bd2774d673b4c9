#pragma once

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>

#include "ir/error.h"

namespace aotc::packager {

/// A new directory, which is removed with this.
class ScratchDirectory {
 public:
  ScratchDirectory() : path_(std::filesystem::temp_directory_path() / "aotc-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) {
      throw UserError("cannot create {}: {}\n  help: set TMPDIR to a writable directory", path_,
                      std::strerror(errno));
    }
  }
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }
  std::string file(const std::string& name) const { return std::filesystem::path(path_) / name; }

 private:
  std::string path_;
};

}  // namespace aotc::packager
