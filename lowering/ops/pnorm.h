#pragma once

#include <cmath>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/reductions.h"

namespace aotc::lowering {

/// The p-norm of the widened `element`, as `Axes::reduce` gives it.
inline Tensor pNorm(const Axes& axes, double p, const ElementFn& element) {
  if (std::isinf(p)) {
    const Tensor extreme =
        axes.reduce(p > 0 ? Op::Max : Op::Min, [&](const Index& i) { return abs(element(i)); });
    return map({extreme}, [](const Scalars& x) { return maximum(x[0], 0); });
  }
  const auto power = [](const Expr& x, double y) { return math::pow(x, constant(x.dtype(), y)); };
  const Tensor sum = axes.reduce(Op::Add, [&](const Index& i) {
    const Expr x = element(i);
    return p == 0 ? cast(ne(x, 0), x.dtype()) : power(abs(x), p);
  });
  return p == 0 ? sum : map({sum}, [&](const Scalars& x) { return power(x[0], 1 / p); });
}

}  // namespace aotc::lowering
