// What compiling an archive would give, found by lowering it. No weight is packed, and no code is
// generated.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "loader/format/artifact.pb.h"
#include "lowering/refusal.h"

namespace aotc::packager {

struct DryRun {
  /// It has no code, weights or options. If the archive does not compile, its entry has only a
  /// signature.
  format::Metadata metadata;
  /// What `compile` would say. Empty if the archive compiles.
  std::string problem;
  /// Empty if the problem is of another kind.
  std::vector<lowering::Refusal> refusals;
  /// How often the graph uses each operator.
  std::map<std::string, int> operators;
  /// In the archive. Tied weights count once.
  int64_t weightBytes = 0;

  bool isNative() const { return problem.empty() && metadata.foreign_operators().empty(); }
};

/// With the default options. Throws UserError if the archive cannot be read.
DryRun dryRunOf(const std::filesystem::path& archive);

}  // namespace aotc::packager
