#pragma once

#include "lowering/dataflow.h"
#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// Defines the result of a matmul whose weights state their codes. No library reads those, so it
/// is a reduction if there are few rows, and otherwise a tiled product.
/// `groups` is how many matrices a grouped product has, and otherwise 1.
void selectCudaQuantized(Builder& builder, const Dataflow& flow, const Node& node, int64_t groups);

/// How much of the depth a warp takes at once, in the kernel that streams weights through tensor
/// cores: 32, 64 or 128. It is 0 for a product that this kernel cannot do.
int64_t streamedStep(DType dtype, const Sym& depth);

}  // namespace aotc::lowering
