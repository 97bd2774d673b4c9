#pragma once

#include "lowering/backend.h"

namespace aotc::lowering {

/// Where epilogues are fixed: makes one loop of the GELU with tanh that follows a matmul in half
/// precision, however the model spells it, and puts that before any reshape of the sums.
void findGelus(Graph& graph, const Backend& backend);

}  // namespace aotc::lowering
