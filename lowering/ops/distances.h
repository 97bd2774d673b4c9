#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// The p-norm of `a - b + offset` along their last dimension, which stays with size 1. It is a
/// widened float.
Tensor distance(const Tensor& a, const Tensor& b, double p, double offset);

}  // namespace aotc::lowering
