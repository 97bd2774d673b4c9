#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// Emits a GPU's form of a `prim::Attention`: its operands have the dtype that the kernel reads,
/// and its keys are split if there are too few queries.
void selectCudaAttention(Builder& builder, const Node& node);

}  // namespace aotc::lowering
