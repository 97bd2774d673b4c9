// Working along the width of an image without gathering.
#pragma once

#include <functional>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

using ImagePass = std::function<Tensor(const Tensor&)>;

/// `pass` of `x`, [batch, channel, row, column], where it treats each row apart and makes it
/// `width` long. It is given strips of rows, as [batch, channel, strip, column, row], in which a
/// column is a run of memory. It may be called within a loop.
Tensor alongStrips(const Tensor& x, const Sym& width, bool isChannelsLast, const ImagePass& pass);

}  // namespace aotc::lowering
