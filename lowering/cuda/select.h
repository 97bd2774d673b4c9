#pragma once

#include "lowering/names.h"

namespace aotc::lowering {

/// Chooses how a GPU does each product and attention, but for those that follow from the weights.
void selectForGpu(Graph& graph);

}  // namespace aotc::lowering
