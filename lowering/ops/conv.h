// What convolutions and their transposes share.
#pragma once

#include "lowering/ops/window.h"

namespace aotc::lowering {

/// What follows the batch and the channel.
inline Index spatial(const Index& all) { return sliceOf(all, 2, all.size()); }

void requireChannels(const Tensor& input, const Sym& expected);

/// A convolution whose result has the spatial shape `places`, and is not yet rounded.
Tensor sumWindows(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                  const Window& window, const Sym& groups, const Shape& places);

/// A transposed convolution whose result has the spatial shape `image`.
Tensor convolveTransposed(const Tensor& input, const Tensor& weight,
                          const std::optional<Tensor>& bias, const Window& window,
                          const Sym& groups, const Shape& image);

}  // namespace aotc::lowering
