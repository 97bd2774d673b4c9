#pragma once

#include "ir/graph.h"

namespace aotc::ir {

/// Throws InternalError, naming the node, unless every tensor is defined once and before its uses,
/// every load has its tensor's rank and dtype, every layout has its tensor's rank, and every update
/// has its input's dtype and rank. Takes time linear in the graph's size.
void verify(const Graph& graph);

}  // namespace aotc::ir
