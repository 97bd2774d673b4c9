// Chooses how to cut a group into tiles, by an estimate of the cycles that this saves.
#pragma once

#include "lowering/stages/group.h"

namespace aotc::lowering::stages {

struct Tiling {
  /// One for each stage.
  std::vector<Tile> tiles;
  double savedCycles = 0;
};

/// Whether it is too large to stay in a core's cache from one kernel to the next.
bool leavesCache(const ir::Tensor& tensor);

/// None if nothing would be saved.
std::optional<Tiling> chooseTiling(const Graph& graph, const Group& group, int64_t scratchBytes);

}  // namespace aotc::lowering::stages
