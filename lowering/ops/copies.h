#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// The parts end to end, in their common dtype.
Tensor cat(Tensors parts, int64_t dim);
/// The element of `x` at `index`, or `fill` where that lies outside it. Only the dimensions from
/// `firstPadded` on can be out of range.
Expr paddedElement(const Tensor& x, const Index& index, int firstPadded, const Expr& fill);
/// The condition under which `paddedElement` reads `x`. `index` may lack the last dimensions.
Sym isInside(const Tensor& x, const Index& index, int firstPadded);

}  // namespace aotc::lowering
