#pragma once

#include <vector>

#include "exporter/program.h"
#include "loader/memory.h"
#include "lowering/lower.h"

namespace aotc::packager {

/// An artifact's block of weights.
struct Weights {
  /// In order. They point into `prepared` and into the program's archive.
  std::vector<loader::Bytes> pieces;
  loader::Mapping prepared;
};

/// Folds and packs the weights, by compiling the `prepare` schedule for this machine and running
/// it. Throws UserError if one of its checks fails.
Weights prepareWeights(const exporter::Program& program, const lowering::Lowered& lowered);

}  // namespace aotc::packager
