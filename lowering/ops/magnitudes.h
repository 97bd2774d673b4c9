#pragma once

#include "lowering/ops/reductions.h"

namespace aotc::lowering {

/// In the widened dtype, with the reduced dimensions kept.
Tensor vectorNorm(const Tensor& x, const Axes& axes, double order);

}  // namespace aotc::lowering
