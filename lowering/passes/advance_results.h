#pragma once

#include "lowering/names.h"

namespace aotc::lowering {

/// Moves the node that stores each result from the end of the graph to just after its operands.
/// Fusion would otherwise take their producers to the end too, and keep all that those read alive:
/// in a backward graph, every activation.
void advanceResults(Graph& graph);

}  // namespace aotc::lowering
