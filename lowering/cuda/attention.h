#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// Emits a GPU's form of a `prim::kAttention`. Its operands have the dtype that the kernel reads,
/// and it has the argument `splits`. If that is not 1, the keys are cut into so many runs, and the
/// result ends in [splits, value depth + 2]: for each run, the sum of its values
/// weighted by exp(score - peak), then the peak, and then the sum of those weights.
void selectCudaAttention(Builder& builder, const Node& node);

}  // namespace aotc::lowering
