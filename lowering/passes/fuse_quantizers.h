#pragma once

#include "lowering/backend.h"

namespace aotc::lowering {

/// Where a device keeps a row in registers: makes one loop of those that give a tensor, the scale
/// of each of its rows, and its codes.
void fuseQuantizers(Graph& graph, const Backend& backend);

}  // namespace aotc::lowering
