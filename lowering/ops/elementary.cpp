#include "lowering/ops/elementary.h"

#include <cmath>
#include <numbers>

#include "lowering/ops/elementwise.h"

namespace aotc::lowering::math {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

/// Beyond this, 1 is lost beside the square.
constexpr double kLarge = 0x1p28;

bool isSingle(const Expr& x) { return x.dtype() == DType::F32; }
Expr wide(const Expr& x) { return cast(x, DType::F64); }

/// The first `count` terms of the power series in `x` whose coefficients `term` gives.
Expr series(const Expr& x, int count, const std::function<double(int)>& term) {
  std::vector<double> coefficients(count);
  for (int k = 0; k < count; ++k) coefficients[k] = term(k);
  return polynomial(x, coefficients);
}

double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

/// For a whole `exponent` whose power is a normal number.
Expr powerOfTwo(const Expr& exponent) {
  const Expr bits = cast(cast(exponent, DType::I32), bitsOf(exponent.dtype()));
  return bitcast(isSingle(exponent) ? (bits + 127) << 23 : (bits + 1023) << 52, exponent.dtype());
}

Expr fixedPower(const Expr& base, int64_t exponent) {
  if (exponent == 0) return constant(base.dtype(), 1);
  const Expr half = fixedPower(base, exponent / 2);
  return exponent % 2 == 0 ? times(half, half) : times(times(half, half), base);
}

/// By squaring, over the lowest `bits` of the integer `exponent`.
Expr wholePower(const Expr& base, const Expr& exponent, int bits) {
  Expr result = constant(base.dtype(), 1);
  Expr square = base;
  for (int bit = 0; bit < bits; ++bit) {
    result = select(ne((exponent >> bit) & 1, 0), result * square, result);
    square = square * square;
  }
  return result;
}

/// The logarithm is taken in f64, since the exponent magnifies its error.
Expr realPower(const Expr& base, const Expr& exponent) {
  const Expr x = wide(base);
  const Expr y = wide(exponent);
  Expr magnitude = exp(y * log(abs(x)));
  if (!isSingle(base)) {
    // With no wider type to round from, 2 to the 3 would fall short of 8.
    const Expr product =
        branch(isWhole(y), wholePower(abs(x), cast(minimum(abs(y), 2047), DType::I64), 11), x);
    const Expr usable = isWhole(y) & (abs(y) < 2048) & ((y > 0) | isFinite(product));
    magnitude = select(usable, select(y < 0, 1 / product, product), magnitude);
  }
  const Expr isOrdinary = (x > 0) & ~isNan(magnitude);
  const Expr size = select(eq(y, 0) | eq(x, 1) | (eq(x, -1) & isInf(y)), 1, magnitude);
  const Expr hasNoRoot = (x < 0) & (x > -HUGE_VAL) & ~isWhole(y);
  const Expr other = select(hasNoRoot, NAN, select(isOdd(y), copySign(size, x), size));
  return cast(branch(isOrdinary, magnitude, other), base.dtype());
}

/// The logarithm in the base whose natural logarithm is `unit`. Powers of the base give integers.
Expr logarithm(const Expr& x, double unit) {
  const Expr result = log(wide(x)) / unit;
  if (isSingle(x)) return cast(result, DType::F32);
  return select(abs(result - round(result)) < abs(result) * 0x1p-51, round(result), result);
}

Expr fmodOfAny(const Expr& x, const Expr& y) {
  // With x = a 2^p and y = m 2^q in integers, the result is (a 2^(p - q) mod m) 2^q.
  const auto split = [](const Expr& real) {
    const Expr bits = bitcast(abs(wide(real)), DType::I64);
    const Expr exponent = maximum(bits >> 52, 1);
    return std::pair(bits - ((exponent - 1) << 52), exponent);
  };
  const auto [a, p] = split(x);
  const auto [m, q] = split(y);
  const Expr inverse = 1 / wide(maximum(m, 1));
  // Takes the multiple of m nearest to `estimate` from `n`. What is left fits, even if `n` wrapped.
  const auto shed = [&, m = m](const Expr& n, const Expr& estimate) {
    return n - cast(round(estimate * inverse), DType::I64) * m;
  };
  const auto product = [&](const Expr& left, const Expr& right) {
    const Expr near = shed(left * right, wide(left) * wide(right));
    return shed(near, wide(near));
  };
  const Expr one = ir::indexValue(1);
  const Expr shift = maximum(p - q, 0);
  const int squarings = isSingle(x) ? 3 : 6;
  const Expr start = one << minimum(shift >> squarings, 40);
  Expr power = shed(start, wide(start));
  for (int bit = squarings - 1; bit >= 0; --bit) {
    power = product(power, power << ((shift >> bit) & 1));
  }
  const Expr rest = product(power, a);
  const Expr magnitude =
      wide(select(rest < 0, rest + m, rest)) * 0x1p-52 * bitcast(q << 52, DType::F64);
  const Expr result = select(abs(x) < abs(y), x, copySign(cast(magnitude, x.dtype()), x));
  return select(isFinite(x) & (abs(y) > 0), result, NAN);
}

}  // namespace

Expr isInf(const Expr& x) { return eq(abs(x), HUGE_VAL); }
Expr isFinite(const Expr& x) { return abs(x) < HUGE_VAL; }
Expr isWhole(const Expr& x) { return eq(floor(x), x); }
Expr isOdd(const Expr& x) { return isWhole(x) & ~isWhole(x * 0.5); }

Expr ldexp(const Expr& x, const Expr& exponent) {
  // Three factors, each a normal number, span the whole range.
  const double limit = isSingle(x) ? 360 : 3000;
  const Expr n = clamp(exponent, -limit, limit);
  const Expr third = trunc(n * (1.0 / 3));
  const Expr scaled = x * powerOfTwo(third) * powerOfTwo(third) * powerOfTwo(n - third * 2);
  return select(isNan(exponent), exponent, scaled);
}

Split frexp(const Expr& x) {
  const Expr isTiny = abs(wide(x)) < 0x1p-1000;
  const Expr bits = bitcast(select(isTiny, wide(x) * 0x1p100, wide(x)), DType::I64);
  const Expr field = (bits >> 52) & 0x7ff;
  const Expr mantissa = bitcast(bits - ((field - 1022) << 52), DType::F64);
  const Expr exponent = cast(select(isTiny, field - 1122, field - 1022), DType::I32);
  const Expr isOrdinary = isFinite(x) & ne(x, 0);
  return {select(isOrdinary, cast(mantissa, x.dtype()), x), select(isOrdinary, exponent, 0)};
}

Expr fmod(const Expr& x, const Expr& y) {
  int exponent = 0;
  if (y->op == Op::Constant && std::frexp(std::abs(y->real), &exponent) == 0.5 && exponent > 0) {
    // Nothing is rounded for a whole power of two.
    return copySign(x - trunc(x * (1 / y->real)) * y, x);
  }
  // Where the quotient is small, its product with the divisor is exact: in an f64, or in two.
  const Expr a = abs(wide(x));
  const Expr m = abs(wide(y));
  Expr rest = a - floor(a / m) * m;
  Expr isOrdinary = (abs(x) < abs(y) * 0x1p28) & isFinite(y);
  if (!isSingle(x)) {
    const Expr high = bitcast(bitcast(m, DType::I64) >> 27 << 27, DType::F64);
    const Expr nearest = a - round(a / m) * high - round(a / m) * (m - high);
    rest = select(nearest < 0, nearest + m, nearest);
    isOrdinary = (a < m * 0x1p22) & (m > 0x1p-900) & (m < 0x1p900);
  }
  return branch(isOrdinary, copySign(cast(rest, x.dtype()), x), fmodOfAny(x, y));
}

Expr exp2(const Expr& x) {
  const Expr bounded = clamp(x, -2000, 2000);
  return ldexp(exp((bounded - round(bounded)) * ln2), round(bounded));
}

Expr expm1(const Expr& x) {
  const Expr near = x * series(x, isSingle(x) ? 8 : 15, [](int k) { return 1 / factorial(k + 1); });
  return select(abs(x) < 0.5, near, exp(x) - 1);
}

Expr log1p(const Expr& x) {
  // The ratio undoes the rounding of the sum.
  const Expr sum = x + 1;
  return select(eq(sum, 1) | eq(sum, HUGE_VAL), x, log(sum) * (x / (sum - 1)));
}

Expr log2(const Expr& x) { return logarithm(x, ln2); }
Expr log10(const Expr& x) { return logarithm(x, std::numbers::ln10); }

Expr logAddExp(const Expr& a, const Expr& b) {
  return select(isInf(a) & eq(a, b), a, maximum(a, b) + log1p(exp(-abs(a - b))));
}

Expr pow(const Expr& base, const Expr& exponent) {
  const bool isReal = isFloat(base.dtype());
  if (exponent->op == Op::Constant) {
    const double y = isReal ? exponent->real : static_cast<double>(exponent->integer);
    if (y == 0.5) return sqrt(base);
    if (y == -0.5) return 1 / sqrt(base);
    if (!isReal && y >= 0) return fixedPower(base, exponent->integer);
    if (isReal && y == std::floor(y) && y >= -2 && y <= 4) {
      const Expr whole = fixedPower(base, static_cast<int64_t>(std::abs(y)));
      return y < 0 ? 1 / whole : whole;
    }
  }
  if (isReal) return realPower(base, exponent);
  if (base.dtype() == DType::Bool) return base | ~exponent;
  const Expr result = wholePower(base, exponent, 8 * byteSize(base.dtype()));
  // A negative power is 0, except of 1 and -1, for which the bits give the right parity.
  return isSigned(base.dtype()) ? select((exponent < 0) & ne(abs(base), 1), 0, result) : result;
}

Expr hypot(const Expr& x, const Expr& y) {
  const Expr larger = wide(maximum(abs(x), abs(y)));
  const Expr one = constant(DType::F64, 1);
  const Expr scale =
      isSingle(x) ? one
                  : select(larger > 0x1p500, 0x1p-600, select(larger < 0x1p-500, 0x1p600, one));
  const Expr a = wide(x) * scale;
  const Expr b = wide(y) * scale;
  return select(isInf(x) | isInf(y), HUGE_VAL, cast(sqrt(a * a + b * b) / scale, x.dtype()));
}

Expr sinPi(const Expr& x) {
  const Expr near = sin((x - round(x)) * pi);
  return select(isOdd(round(x)), -near, near);
}

Expr cosPi(const Expr& x) {
  const Expr near = sin((0.5 - abs(x - round(x))) * pi);
  return select(isOdd(round(x)), -near, near);
}

Expr tan(const Expr& x) { return sin(x) / cos(x); }
Expr asin(const Expr& x) { return atan(x / sqrt((1 - x) * (1 + x))); }
Expr acos(const Expr& x) { return atan(sqrt((1 - x) / (1 + x))) * 2; }

Expr atan(const Expr& x) {
  // Turning by a right angle or half of one leaves an angle within π/8.
  const Expr a = abs(x);
  const Expr isSteep = a > std::numbers::sqrt2 + 1;
  const Expr isFlat = a < std::numbers::sqrt2 - 1;
  const Expr t =
      select(isSteep, -1, select(isFlat, a, a - 1)) / select(isSteep, a, select(isFlat, 1, a + 1));
  const Expr rest = t * series(t * t, isSingle(x) ? 9 : 20,
                               [](int k) { return (k % 2 == 0 ? 1.0 : -1.0) / (2 * k + 1); });
  return copySign(select(isSteep, rest + pi / 2, select(isFlat, rest, rest + pi / 4)), x);
}

Expr atan2(const Expr& y, const Expr& x) {
  const Expr slope = select(eq(y, 0) & eq(x, 0), 0, select(isInf(y) & isInf(x), 1, abs(y / x)));
  return copySign(select(signBit(x), pi - atan(slope), atan(slope)), y);
}

Expr sinh(const Expr& x) {
  const Expr near =
      x * series(x * x, isSingle(x) ? 6 : 10, [](int k) { return 1 / factorial(2 * k + 1); });
  // The root, since exp(x) overflows before its half does.
  const Expr root = exp(abs(x) * 0.5);
  return select(abs(x) < 1, near, copySign(root * 0.5 * root - 0.5 / (root * root), x));
}

Expr cosh(const Expr& x) {
  const Expr root = exp(abs(x) * 0.5);
  return root * 0.5 * root + 0.5 / (root * root);
}

Expr asinh(const Expr& x) {
  const Expr a = abs(x);
  const Expr isLarge = a > kLarge;
  const Expr result = log1p(select(isLarge, a - 1, a + a * a / (sqrt(a * a + 1) + 1)));
  return copySign(select(isLarge, result + ln2, result), x);
}

Expr acosh(const Expr& x) {
  const Expr t = x - 1;
  const Expr isLarge = x > kLarge;
  const Expr result = log1p(select(isLarge, t, t + sqrt(t * (t + 2))));
  return select(x < 1, NAN, select(isLarge, result + ln2, result));
}

Expr atanh(const Expr& x) {
  const Expr a = abs(x);
  return select(a > 1, NAN, copySign(log1p(a * 2 / (1 - a)) * 0.5, x));
}

}  // namespace aotc::lowering::math
