// Winograd's minimal filtering, for an f32 convolution at stride 1 with one group and no dilation.
#pragma once

#include "lowering/direct.h"

namespace aotc::lowering {

bool gainsFromWinograd(const Convolution& c);

/// The weights should be constants, since they have to be transformed. Its rounding error follows
/// the largest pixel of a tile, so a result that should be zero may not be.
ElementFn convolveByWinograd(const Convolution& c);

}  // namespace aotc::lowering
