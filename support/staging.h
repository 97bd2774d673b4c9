// Temporary directories that even a killed process does not leave for good.
#pragma once

#include <filesystem>
#include <string_view>

#include "support/cleanup.h"
#include "support/file.h"

namespace aotc::support {

/// A new directory that only this user can enter. It is removed with this, or when the program is
/// interrupted, or else by the next one that is made beside it.
class StagingDirectory {
 public:
  /// Throws Error, with `action` after "cannot".
  StagingDirectory(const std::filesystem::path& parent, std::string_view action);
  StagingDirectory(const StagingDirectory&) = delete;
  StagingDirectory& operator=(const StagingDirectory&) = delete;
  ~StagingDirectory();

  const std::filesystem::path& path() const { return path_; }

 private:
  void make(const std::filesystem::path& parent, std::string_view action);

  std::filesystem::path path_;
  /// Locked, for as long as its maker lives.
  Descriptor handle_;
  Cleanup cleanup_;
};

}  // namespace aotc::support
