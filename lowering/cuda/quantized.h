#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// Defines the result of a matmul whose weights state their codes. No library reads those, so it
/// is a reduction if there are few rows, and otherwise a tiled product.
/// `groups` is how many matrices a grouped product has, and otherwise 1.
void selectCudaQuantized(Builder& builder, const Node& node, int64_t groups);

}  // namespace aotc::lowering
