#pragma once

#include <string>
#include <string_view>

#include "loader/cleanup.h"

namespace aotc::support {

/// A new directory, which is removed with this, or when the program is interrupted.
class ScratchDirectory {
 public:
  /// Throws UserError.
  ScratchDirectory();
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  const std::string& path() const { return path_; }
  std::string file(std::string_view name) const { return (path_ + '/').append(name); }

 private:
  std::string path_;
  loader::Cleanup cleanup_;
};

}  // namespace aotc::support
