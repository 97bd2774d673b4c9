#pragma once

#include <string>
#include <string_view>

#include "support/staging.h"

namespace aotc::support {

/// A `StagingDirectory` in TMPDIR.
class ScratchDirectory {
 public:
  /// Throws UserError.
  ScratchDirectory();

  const std::string& path() const { return directory_.path().native(); }
  std::string file(std::string_view name) const { return (path() + '/').append(name); }

 private:
  StagingDirectory directory_;
};

}  // namespace aotc::support
