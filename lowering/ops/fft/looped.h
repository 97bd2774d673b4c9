// Transforms of a length that only a call knows. The host factorizes it, and runs a pass for each
// factor. One with a large prime factor is, after Bluestein, a convolution at a longer length.
#pragma once

#include "lowering/ops/fft/passes.h"

namespace aotc::lowering::fft {

/// With no scaling. Sequences are named {outer, inner, lane}, and `lanes` of them lie side by side.
/// If that is 1, each is folded into a matrix instead. It reads `x` once, to store it.
Sequences transformInLoops(const Batch& batch, int64_t lanes, const Sym& length, const Sequences& x,
                           Direction direction);

}  // namespace aotc::lowering::fft
