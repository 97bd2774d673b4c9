// What an archive leaves out, and aotc's Python package adds when it saves one itself.
// python/aotc/_annotations.py writes them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "exporter/program.h"
#include "exporter/pt2/archive.h"

namespace aotc::exporter {

struct Annotations {
  /// A size condition that the trace assumed, as a SymBool record, and the error if it fails.
  struct Condition {
    Json record;
    std::string message;
  };
  std::vector<Condition> conditions;
  /// By an argument's name, whether the value that was baked in is its default.
  std::map<std::string, bool> defaults;
  /// For each constant that shares its storage with a tensor of the state dict, that one's name.
  /// None if nobody has looked.
  std::optional<std::map<std::string, std::string>> owners;
  std::map<std::string, std::vector<SavedPart>> savedParts;
  /// The non-persistent buffers that start as zeros and are left out. Each has the multiple of the
  /// number of blocks that its first size is, or 0.
  std::map<std::string, int64_t> blanks;
  /// As in `Program`.
  int64_t blocks = 0;
  int64_t exampleBlocks = 0;
  /// aotc had the module itself, and so has looked at its mode and kept its inputs apart.
  bool hadModule = false;
};

/// Empty for an archive from anywhere else. Throws UserError.
Annotations readAnnotations(const Archive& archive);

}  // namespace aotc::exporter
