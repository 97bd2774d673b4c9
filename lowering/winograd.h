#pragma once

#include <optional>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// The convolution of an f32 image with 3×3 weights at stride 1, by Winograd's minimal filtering,
/// if that is quicker. `places` is the result's height and width. The weights should be constants,
/// since they have to be transformed.
std::optional<ElementFn> convolveByWinograd(const Tensor& input, const Tensor& weight,
                                            const Shape& padding, const Shape& places);

}  // namespace aotc::lowering
