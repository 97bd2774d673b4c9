// `torch.vmap`. Export traces its function for one sample, between markers. Decomposition keeps
// those, and this pass then gives each primitive between them a dimension for the samples. So no
// operator needs a batching rule.
#pragma once

#include "lowering/names.h"

namespace aotc::lowering {

bool isVmapMarker(const Node& node);

/// Removes the markers. Throws OperatorError where a sample would decide a size or a branch.
void batchVmaps(Graph& graph);

}  // namespace aotc::lowering
