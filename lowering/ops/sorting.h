// Sorting and searching, for lowerings to compose.
#pragma once

#include <functional>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// The positions that sort the last dimension. Equal elements keep their order, and NaN is
/// greatest.
Tensor argsort(const Tensor& x, bool descending = false);
/// The first `count` of those, which is known to be no more than there are.
Tensor argsortFirst(const Tensor& x, const Sym& count, bool descending = false);
/// The element of `x` at `index`, but at `position`, which is known to be in range, along `axis`.
Expr elementAt(const Tensor& x, const Index& index, int axis, const Expr& position);
/// `x` at `positions` along the last dimension, which are known to be in range.
Tensor takeLast(const Tensor& x, const Tensor& positions);
/// The first position in [0, length] at which `isBefore` is false, by bisection.
Expr partitionPoint(const Sym& length, const std::function<Expr(const Sym&)>& isBefore);

}  // namespace aotc::lowering
