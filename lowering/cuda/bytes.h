// Matmuls whose operands are both i8s, or both E4M3 numbers, which cuBLASLt multiplies.
#pragma once

#include "lowering/dataflow.h"
#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// As `Backend::multipliesScaledRows`.
bool gainsFromBytes(const Dataflow& flow, const Node& node);

/// Defines the result of one whose operands both state such codes.
void selectCudaBytes(Builder& builder, const Dataflow& flow, const Node& node);

}  // namespace aotc::lowering
