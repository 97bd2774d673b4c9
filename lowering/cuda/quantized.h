#pragma once

#include "lowering/quantize.h"

namespace aotc::lowering {

/// Defines the result of a matmul whose weights are to be quantized. No library reads those, so it
/// is a reduction if there are few rows, and otherwise a tiled product.
void selectCudaQuantized(Builder& builder, const Node& node, const OperandCaster& narrow);

}  // namespace aotc::lowering
