// The archive's weights, and the block of weights that is made from them.
#pragma once

#include <string>
#include <vector>

#include "exporter/program.h"
#include "loader/abi.h"
#include "loader/artifact.pb.h"
#include "loader/memory.h"
#include "lowering/lower.h"

namespace aotc::packager {

/// One tensor of the archive, which may go by several names.
struct ArchivedWeight {
  /// The graph input that is read.
  ir::Value input;
  /// With no offsets.
  format::Parameter description;
  /// From its first element to its last.
  loader::Bytes bytes;
};

/// They point into the program's archive.
struct ArchivedWeights {
  std::vector<ArchivedWeight> constants;
  /// What the state dict has.
  std::vector<ArchivedWeight> parameters;
};

ArchivedWeights listWeights(const exporter::Program& program);

/// Throws UserError if a buffer that the model writes overlaps another weight, which would not see
/// the write.
void refuseSharedState(const ArchivedWeights& weights, const format::Metadata& metadata);

/// How `preparation` extends a block of `fixedBytes` from `weights`. If it has any steps, the
/// result has one preparation, with no variants.
format::Weights describeBlock(const lowering::Preparation& preparation, const ir::Graph& graph,
                              const std::vector<ArchivedWeight>& weights, int64_t fixedBytes);

/// Makes the block as a loader would, with `function` for its preparation if it has one. Throws
/// UserError if one of its checks fails.
loader::Mapping makeBlock(const format::Weights& description,
                          const std::vector<ArchivedWeight>& weights, loader::Bytes fixed,
                          aotc_abi_run function);

}  // namespace aotc::packager
