// The inverse functions and tanh follow Kahan, "Branch Cuts for Complex Elementary Functions".
#include "lowering/ops/complex/numbers.h"

#include <cmath>
#include <numbers>

#include "lowering/ops/elementary.h"

namespace aotc::lowering {

// By Smith's method, which scales by the divisor's larger part.
Complex operator/(const Complex& a, const Complex& b) {
  const Expr isFlat = abs(b.re) >= abs(b.im);
  const Expr larger = select(isFlat, b.re, b.im);
  const Expr smaller = select(isFlat, b.im, b.re);
  const Expr ratio = smaller / larger;
  const Expr scale = 1 / (larger + smaller * ratio);
  const Complex scaled = complex::select(isFlat, {a.re + a.im * ratio, a.im - a.re * ratio},
                                         {a.re * ratio + a.im, a.im * ratio - a.re});
  return complex::select(isFlat & eq(larger, 0), {a.re / abs(larger), a.im / abs(larger)},
                         scaled * scale);
}

namespace complex {
namespace {

using std::numbers::pi;

/// The mirror image in the diagonal, which is `i * conj(z)`. It turns each odd circular function
/// into its hyperbolic twin, and keeps the signs of zeros.
Complex swapped(const Complex& z) { return {z.im, z.re}; }

/// A product in which a zero outweighs an infinity or a NaN.
Expr absorbing(const Expr& a, const Expr& b) {
  const auto unit = [](const Expr& x) { return copySign(constant(x.dtype(), 1), x); };
  return ir::select(ir::eq(a, 0), a * unit(b), ir::select(ir::eq(b, 0), b * unit(a), a * b));
}

Complex converted(const Complex& z, DType dtype) { return {cast(z.re, dtype), cast(z.im, dtype)}; }

/// Whether the squares of its parts could overflow, and 1 counts for nothing beside them.
Expr isHuge(const Complex& z) { return (ir::abs(z.re) > 0x1p30) | (ir::abs(z.im) > 0x1p30); }

/// log|2z|, to which the unbounded part of each inverse function tends.
Expr logOfTwice(const Complex& z) { return ir::log(abs(z * 0.5)) + 2 * std::numbers::ln2; }

/// The powers that eager takes without a logarithm.
std::optional<Complex> plainPower(const Complex& z, const Complex& exponent) {
  if (exponent.re->op != Op::Constant || exponent.im->op != Op::Constant || exponent.im->real != 0)
    return std::nullopt;
  const double magnitude = std::abs(exponent.re->real);
  std::optional<Complex> power;
  if (magnitude == 0) return Complex::of(constant(z.re.dtype(), 1));
  if (magnitude == 0.5) power = sqrt(z);
  if (magnitude == 1) power = z;
  if (magnitude == 2) power = z * z;
  if (exponent.re->real == 3) power = z * z * z;
  return power && exponent.re->real < 0 ? reciprocal(*power) : power;
}

}  // namespace

Complex select(const Expr& holds, const Complex& ifTrue, const Complex& ifFalse) {
  return {ir::select(holds, ifTrue.re, ifFalse.re), ir::select(holds, ifTrue.im, ifFalse.im)};
}

Expr abs(const Complex& z) { return math::hypot(z.re, z.im); }
Expr angle(const Complex& z) { return math::atan2(z.im, z.re); }

Complex polar(const Expr& radius, const Expr& angle) {
  return {radius * ir::cos(angle), radius * ir::sin(angle)};
}

Complex sgn(const Complex& z) {
  const Expr size = abs(z);
  return select(ir::eq(size, 0), Complex::of(size), {z.re / size, z.im / size});
}

Complex reciprocal(const Complex& z) { return Complex::of(constant(z.re.dtype(), 1)) / z; }

Complex sqrt(const Complex& z) {
  // A power of four keeps the sum from overflowing, and small numbers from losing bits.
  const Expr one = constant(z.re.dtype(), 1);
  const Expr root = ir::select(isHuge(z), one * 0.5, one * 0x1p15);
  const Complex scaled = z * (root * root);
  const Expr larger = ir::sqrt((ir::abs(scaled.re) + abs(scaled)) * 0.5) / root;
  const Expr smaller = ir::select(ir::eq(larger, 0), 0, ir::abs(z.im) / (larger * 2));
  const Complex finite = select(z.re < 0, {smaller, larger}, {larger, smaller});
  return select(math::isInf(z.im), {ir::abs(z.im), z.im}, {finite.re, copySign(finite.im, z.im)});
}

Complex exp(const Complex& z) {
  // In two factors, since the radius overflows before its product with a cosine does.
  const Expr root = ir::exp(z.re * 0.5);
  const auto scaled = [&](const Expr& x) {
    return ir::select(ir::eq(x, 0), x, ir::select(ir::eq(z.re, -HUGE_VAL), 0, root * x * root));
  };
  return {scaled(ir::cos(z.im)), scaled(ir::sin(z.im))};
}

Complex expm1(const Complex& z) {
  const Expr half = ir::sin(z.im * 0.5);
  return {math::expm1(z.re) * ir::cos(z.im) - half * half * 2, ir::exp(z.re) * ir::sin(z.im)};
}

Complex log(const Complex& z) {
  const Expr size = abs(z);
  const Expr larger = maximum(ir::abs(z.re), ir::abs(z.im));
  const Expr smaller = minimum(ir::abs(z.re), ir::abs(z.im));
  const Expr nearOne = math::log1p((larger - 1) * (larger + 1) + smaller * smaller) * 0.5;
  const Expr elsewhere = ir::select(isHuge(z), logOfTwice(z) - std::numbers::ln2, ir::log(size));
  return {ir::select((size > 0.75) & (size < 1.5), nearOne, elsewhere), angle(z)};
}

Complex log1p(const Complex& z) {
  const Complex sum = {z.re + 1, z.im};
  const Expr nearZero = math::log1p(z.re * (z.re + 2) + z.im * z.im) * 0.5;
  return {ir::select(abs(z) < 0.5, nearZero, ir::log(abs(sum))), angle(sum)};
}

Complex pow(const Complex& base, const Complex& exponent) {
  if (const std::optional<Complex> power = plainPower(base, exponent)) return *power;
  // The exponential magnifies the error of the logarithm.
  const Complex power = exp(converted(exponent, DType::F64) * log(converted(base, DType::F64)));
  return converted(power, base.re.dtype());
}

Complex sinh(const Complex& z) {
  return {absorbing(math::sinh(z.re), ir::cos(z.im)), absorbing(math::cosh(z.re), ir::sin(z.im))};
}

Complex cosh(const Complex& z) {
  return {math::cosh(z.re) * ir::cos(z.im), absorbing(math::sinh(z.re), ir::sin(z.im))};
}

Complex tanh(const Complex& z) {
  const Expr sine = ir::sin(z.im);
  const Expr cosine = ir::cos(z.im);
  const Expr s = math::sinh(z.re);
  const Expr divisor = s * s + cosine * cosine;
  const Complex near = {s * math::cosh(z.re) / divisor, sine * cosine / divisor};
  const Complex far = {copySign(constant(s.dtype(), 1), z.re),
                       absorbing(ir::exp(ir::abs(z.re) * -2), sine * cosine * 4)};
  const Complex value = select(ir::abs(z.re) > 20, far, near);
  return {ir::select(ir::eq(z.re, 0), z.re, value.re), ir::select(ir::eq(z.im, 0), z.im, value.im)};
}

Complex sin(const Complex& z) { return swapped(sinh(swapped(z))); }
Complex cos(const Complex& z) { return cosh(timesI(z)); }
Complex tan(const Complex& z) { return swapped(tanh(swapped(z))); }

Complex asin(const Complex& z) {
  const Complex below = sqrt({1 - z.re, -z.im});
  const Complex above = sqrt({z.re + 1, z.im});
  return select(isHuge(z), {math::atan2(z.re, ir::abs(z.im)), copySign(logOfTwice(z), z.im)},
                {math::atan2(z.re, (below * above).re), math::asinh((conj(below) * above).im)});
}

Complex acos(const Complex& z) {
  const Complex below = sqrt({1 - z.re, -z.im});
  const Complex above = sqrt({z.re + 1, z.im});
  return select(isHuge(z), {math::atan2(ir::abs(z.im), z.re), copySign(logOfTwice(z), -z.im)},
                {math::atan2(below.re, above.re) * 2, math::asinh((conj(above) * below).im)});
}

Complex acosh(const Complex& z) {
  const Complex turned = acos(z);
  return {ir::abs(turned.im), copySign(turned.re, z.im)};
}

Complex atanh(const Complex& z) {
  const Expr x = ir::abs(z.re);
  const Expr y = ir::abs(z.im);
  const Expr gap = math::hypot(1 - x, y);
  // Beside the pole, the square of the gap would underflow.
  const Expr re = ir::select(gap < 0.25, (ir::log(math::hypot(x + 1, y)) - ir::log(gap)) * 0.5,
                             math::log1p(x * 4 / (gap * gap)) * 0.25);
  const Complex near = {re, math::atan2(y * 2, (1 - x) * (x + 1) - y * y) * 0.5};
  const Complex far = {ir::select(math::isInf(gap), 0, x / gap / gap),
                       ir::select(isNan(y), y, pi / 2)};
  const Complex value = select(isHuge(z), far, near);
  return {copySign(value.re, z.re), copySign(value.im, z.im)};
}

Complex asinh(const Complex& z) { return swapped(asin(swapped(z))); }
Complex atan(const Complex& z) { return swapped(atanh(swapped(z))); }

}  // namespace complex
}  // namespace aotc::lowering
