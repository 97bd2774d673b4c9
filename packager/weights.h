// The archive's weights, and the block of weights that is made from them.
#pragma once

#include <string>
#include <vector>

#include "exporter/program.h"
#include "loader/format/abi.h"
#include "loader/format/artifact.pb.h"
#include "support/memory.h"

namespace aotc::packager {

/// One tensor of the archive, which may go by several names.
struct ArchivedWeight {
  /// The graph input that is read.
  ir::Value input;
  /// With no offsets.
  format::Parameter description;
  /// From its first element to its last.
  support::Bytes bytes;
  /// The name of another that lies in some of those bytes, and would not see a write. Often empty.
  std::string overlapped;
  /// Their pages may be discarded, and are then read again.
  bool isMapped = false;
};

/// They point into the program's archive.
struct ArchivedWeights {
  std::vector<ArchivedWeight> constants;
  /// What the state dict has.
  std::vector<ArchivedWeight> parameters;
};

ArchivedWeights listWeights(const exporter::Program& program);

/// Makes the block as a loader would, with one of `functions` for each preparation. Throws
/// UserError if one of its checks fails. If it `spills`, the block is a `spillFile`.
support::Mapping makeBlock(const format::Weights& description,
                           const std::vector<ArchivedWeight>& weights, support::Bytes fixed,
                           std::span<const aotc_abi_run> functions, bool spills);

}  // namespace aotc::packager
