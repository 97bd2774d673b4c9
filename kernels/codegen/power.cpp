// Each binary digit of the exponent stands for a repeated square or square root of the base. Their
// product is carried with twice the precision, and rounded once.
#include "kernels/codegen/power.h"

#include <cmath>

namespace aotc::kernels {
namespace {

/// Digits of the exponent beyond these change no bit of the result.
constexpr int kMostRoots = 120;

/// An unevaluated sum, whose second term is the error of its first.
struct Pair {
  Val high;
  Val low;
};

/// Two halves whose products are exact.
Pair halvesOf(const Val& x) {
  Code& code = *x.code;
  const Val mask = code.integer(-(int64_t{1} << 27));
  const Val high = code.bitcast(code.bitcast(x, DType::I64) & mask, DType::F64);
  return {high, x - high};
}

Pair exactProduct(const Val& a, const Val& b) {
  const Val product = roundedProduct(a, b);
  const Pair x = halvesOf(a);
  const Pair y = halvesOf(b);
  return {product, x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
}

Pair times(const Pair& a, const Pair& b) {
  const Pair product = exactProduct(a.high, b.high);
  return {product.high, product.low + a.high * b.low + a.low * b.high};
}

Pair squareRoot(const Pair& a) {
  const Val root = a.high.code->apply(Op::Sqrt, {a.high});
  const Pair square = exactProduct(root, root);
  return {root, (a.high - square.high - square.low + a.low) / (root + root)};
}

}  // namespace

Val roundedProduct(const Val& a, const Val& b) {
  Code& code = *a.code;
  const Val product = a * b;
  const Val bits = select(eq(product, product), code.bitcast(product, DType::I64),
                          code.bitcast(code.real(NAN, DType::F64), DType::I64));
  return code.bitcast(bits, DType::F64);
}

Val exactPower(const Val& base, double exponent) {
  Code& code = *base.code;
  const Val one = code.real(1, DType::F64);
  Pair x{base, code.real(0, DType::F64)};
  if (exponent < 0) {
    const Val inverse = one / base;
    const Pair nearOne = exactProduct(inverse, base);
    x = {inverse, (one - nearOne.high - nearOne.low) * inverse};
  }
  Pair result{one, code.real(0, DType::F64)};
  double whole = 0;
  double fraction = std::modf(std::abs(exponent), &whole);
  for (Pair square = x; whole != 0; square = times(square, square)) {
    if (std::modf(whole / 2, &whole) != 0) result = times(result, square);
  }
  for (int count = 0; fraction != 0 && count < kMostRoots; ++count) {
    x = squareRoot(x);
    fraction = std::modf(2 * fraction, &whole);
    if (whole != 0) result = times(result, x);
  }
  // Zero and infinity have no error to speak of.
  const Val sum = result.high + result.low;
  return select(eq(sum, sum), sum, result.high);
}

}  // namespace aotc::kernels
