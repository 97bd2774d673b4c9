// Reading a tensor between its elements.
#pragma once

#include <functional>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// Keys' cubic convolution kernel with parameter `a`, at a distance of 0 or more.
inline Expr cubicWeight(const Expr& distance, double a) {
  const Expr near = (distance * (a + 2) - (a + 3)) * distance * distance + 1;
  const Expr far = ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
  return select(distance <= 1, near, select(distance < 2, far, 0));
}

/// The `a` of PyTorch's bicubic modes, except where they antialias.
constexpr double kCubicSharpness = -0.75;

/// Uses the index nearest to the i64 `position` in a dimension of `size`, which is not 0.
inline Expr atClamped(const Expr& position, const Sym& size,
                      const std::function<Expr(const Sym&)>& body) {
  return let(clamp(position, 0, indexValue(size - 1)), size, body);
}

}  // namespace aotc::lowering
