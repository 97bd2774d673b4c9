// Several entry points and extra files, compiled to one artifact.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "packager/compile.h"

namespace aotc::packager {

/// An `origin`, such as "model.toml:12", starts the messages about its item. It may be empty.
struct Bundle {
  /// Shapes for some inputs, by name. A size of -1 is left as it is.
  struct Sizes {
    std::map<std::string, std::vector<int64_t>> shapes;
    std::string origin;
  };

  /// A glob over the names of buffers. Those that it matches in several entry points are one.
  struct SharedState {
    std::string glob;
    std::string origin;
  };

  struct Entry {
    /// An identifier.
    std::string name;
    /// One for each rank, or one for all.
    std::vector<std::filesystem::path> archives;
    std::string origin;
    /// The only sizes that it takes.
    std::optional<Sizes> sizes;
    /// Sizes that get code of their own. A call takes the first that fits.
    std::vector<Sizes> variants;
    std::vector<SharedState> sharedState;
    /// Its parameters are not tied to equal ones of other entry points.
    bool ownsWeights = false;
  };

  /// The first is the default.
  std::vector<Entry> entries;
  /// By the names that the loader gives them.
  std::map<std::string, std::filesystem::path> files;
};

/// As for an archive.
void compile(const Bundle& bundle, const std::filesystem::path& output,
             const CompileOptions& options);

/// Throws the UserError that `compile` would for these options, whatever the model.
void checkOptions(const CompileOptions& options);

}  // namespace aotc::packager
