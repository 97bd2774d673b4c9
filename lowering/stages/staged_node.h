#pragma once

#include "lowering/stages/group.h"

namespace aotc::lowering::stages {

/// One `prim::Staged` that gives the group's result, with these tiles of its stages.
Node stagedNode(Graph& graph, const Group& group, const std::vector<Tile>& tiles);

}  // namespace aotc::lowering::stages
