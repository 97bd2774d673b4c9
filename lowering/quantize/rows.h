// Rounding a layer's input to codes as the model runs, with a scale for each row.
#pragma once

#include "lowering/quantize/codes.h"

namespace aotc::lowering {

/// An f32 tensor, to i8s or to E4M3 `NarrowFloats`. A row that has a NaN or an infinity gets one
/// for its scale, so that nothing which follows from it is finite.
Quantization roundRows(const Tensor& x, bool toFloat8);

}  // namespace aotc::lowering
