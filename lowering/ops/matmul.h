#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// As `torch.matmul`, but half-precision operands give an f32 result, for the caller to round once
/// it has added what it must.
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace aotc::lowering
