// Elementary functions of an f32 or an f64, built from the loop IR's few. Each is good to a few
// units in the last place, and treats NaN, infinities and signed zeros as C's does.
#pragma once

#include "lowering/names.h"

namespace aotc::lowering::math {

/// As `select`, but a side is skipped where no element of a vector, or of a warp, takes it.
inline Expr branch(const Expr& holds, const Expr& ifTrue, const Expr& ifFalse) {
  return apply(Op::If, {holds, ifTrue, ifFalse});
}

Expr isInf(const Expr& x);
Expr isFinite(const Expr& x);
/// Whether a float has no fraction, and whether it is an odd integer.
Expr isWhole(const Expr& x);
Expr isOdd(const Expr& x);

/// `x` times 2 to the power of `exponent`, a whole number of the same dtype.
Expr ldexp(const Expr& x, const Expr& exponent);
struct Split {
  Expr mantissa;
  Expr exponent;  ///< An i32.
};
Split frexp(const Expr& x);
/// Exact, whatever the quotient.
Expr fmod(const Expr& x, const Expr& y);

Expr exp2(const Expr& x);
Expr expm1(const Expr& x);
Expr log1p(const Expr& x);
Expr log2(const Expr& x);
Expr log10(const Expr& x);
/// log(exp(a) + exp(b)).
Expr logAddExp(const Expr& a, const Expr& b);
/// Takes integers and bools too.
Expr pow(const Expr& base, const Expr& exponent);
Expr hypot(const Expr& x, const Expr& y);

/// sin(πx) and cos(πx), with an exact reduction.
Expr sinPi(const Expr& x);
Expr cosPi(const Expr& x);
Expr tan(const Expr& x);
Expr asin(const Expr& x);
Expr acos(const Expr& x);
Expr atan(const Expr& x);
Expr atan2(const Expr& y, const Expr& x);
Expr sinh(const Expr& x);
Expr cosh(const Expr& x);
Expr asinh(const Expr& x);
Expr acosh(const Expr& x);
Expr atanh(const Expr& x);

}  // namespace aotc::lowering::math
