// Winograd's minimal filtering, for an f32 convolution. Along each dimension that has a scheme, the
// window gives way to a batch of products, one for each point.
#pragma once

#include "lowering/cpu/winograd_scheme.h"
#include "lowering/direct.h"

namespace aotc::lowering {

/// For each dimension of the window. One with no scheme is convolved directly.
using WinogradPlan = std::vector<std::optional<WinogradScheme>>;

/// The quickest at the example's sizes, unless that is to transform nothing.
std::optional<WinogradPlan> planWinograd(const Convolution& c);

/// The weights should be constants, since they have to be transformed. Its rounding error follows
/// the largest pixel of a tile, so a result that should be zero may not be.
ElementFn convolveByWinograd(const Convolution& c, const WinogradPlan& plan);

}  // namespace aotc::lowering
