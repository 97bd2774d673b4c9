#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// The `prim::kConv`, with its weights and bias multiplied by a scale for each channel.
Node scaledConvolution(Builder& builder, Node convolution, Value scale);

}  // namespace aotc::lowering
