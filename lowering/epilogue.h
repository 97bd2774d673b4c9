// Reading and writing the epilogues of a product.
#pragma once

#include <optional>

#include "lowering/names.h"

namespace aotc::lowering {

/// All of the epilogues, applied to `sum`.
Expr finished(const prim::Product& product, Expr sum);
/// Likewise, to the accumulator.
inline Expr epilogueOf(const prim::Product& product) {
  return finished(product, accumulator(product.accumulator));
}

/// The half-precision value that `x` converts to f32, or else `x`.
Expr withoutWidening(const Expr& x);

// These two see past conversions from and to half precision.

/// Whether the step only passes its accumulator on.
bool changesNothing(const Expr& step);
/// `x`, if the step is `op(accumulator, x)` or the reverse, with no accumulator in `x`.
std::optional<Expr> termOf(const Expr& step, Op op);

/// Whether it is an element of a vector that has one for each of the product's columns.
bool isPerColumn(const Graph& graph, const prim::Product& product, const Expr& term);
/// The step that adds `term` to the product's sums.
Expr adding(const prim::Product& product, const Expr& term);

}  // namespace aotc::lowering
