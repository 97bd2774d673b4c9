// Transcendental functions and half-precision conversions, written in the loop IR's plain
// arithmetic. They vectorize like any other expression, and need no math library.
#pragma once

#include <optional>

#include "kernels/names.h"

namespace aotc::kernels {

/// What an Exp, Log, Tanh, Erf, Sin or Cos node computes, to within a few units in the last place,
/// with or without fused multiply-adds.
Expr expandFunction(const Expr& node);

/// A quicker form of an f32 `x / (exp(y) + 1)`, and none for any other node.
std::optional<Expr> expandLogistic(const Expr& node);

/// A cast to or from half precision, as casts between other dtypes and integer arithmetic.
Expr expandHalfCast(const Expr& x, DType dtype);

/// A quicker exponential of an f32 that is not positive. It gives 0 in place of a subnormal.
Expr expOfNonPositive(const Expr& x);

/// Nearly `x` where that is small, and never beyond `cap` either way.
inline Expr capped(const Expr& x, const Expr& cap) { return cap * tanh(x / cap); }

}  // namespace aotc::kernels
