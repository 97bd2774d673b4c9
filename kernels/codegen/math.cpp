// Coefficients are listed from the constant term up. Those in tables are minimax fits of the
// function named beside them; the others are Taylor's.
#include "kernels/codegen/math.h"

#include <array>
#include <cmath>
#include <numbers>

namespace aotc::kernels {
namespace {

using Coefficients = std::vector<double>;

/// What differs between f32 and f64.
struct Format {
  int mantissaBits;
  int bias;
  /// ln 2 as a sum, whose first part times any exponent is exact.
  double ln2High;
  double ln2Low;
};

bool isSingle(const Expr& x) { return x.dtype() == DType::F32; }

Format formatOf(const Expr& x) {
  return isSingle(x) ? Format{23, 127, 0x1.62ep-1, 0x1.0bfbe8e7bcd5ep-15}
                     : Format{52, 1023, 0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
}

Coefficients series(int terms, const std::function<double(int)>& coefficient) {
  Coefficients all(terms);
  for (int n = 0; n < terms; ++n) all[n] = coefficient(n);
  return all;
}

double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

/// For an integer within the range of normal numbers.
Expr powerOfTwo(const Expr& exponent, const Expr& like) {
  const Format format = formatOf(like);
  return bitcast((exponent + format.bias) << format.mantissaBits, like.dtype());
}

/// As a float and as an integer, for a small `x`. The sum rounds it, and leaves it at the end of
/// the mantissa, where `powerOfTwo` then finds its bias already added.
std::pair<Expr, Expr> nearestInteger(const Expr& x) {
  const Format format = formatOf(x);
  const DType bits = bitsOf(x.dtype());
  const Expr shifter = constant(x.dtype(), std::ldexp(1.5, format.mantissaBits) + format.bias);
  const Expr sum = x + shifter;
  return {sum - shifter, bitcast(sum, bits) - bitcast(shifter, bits)};
}

/// exp(x) is `fraction` times 2 to the power `exponent`.
struct Exponential {
  Expr fraction;
  Expr exponent;
};

Exponential splitExponential(const Expr& x) {
  // (exp(r) - 1 - r) / r², for |r| up to ln 2 / 2.
  static const Coefficients kSingle = {0.5, 0.1666657689, 0.0416665545, 0.008363194882,
                                       0.001392620336};
  static const Coefficients kDouble = series(12, [](int n) { return 1 / factorial(n + 2); });
  const Format format = formatOf(x);
  const auto [n, exponent] = nearestInteger(x * std::numbers::log2e);
  const Expr r = x - n * format.ln2High - n * format.ln2Low;
  return {(polynomial(r, isSingle(x) ? kSingle : kDouble) * r + 1) * r + 1, exponent};
}

/// For an argument whose result is a normal number.
Expr normalExponential(const Expr& x) {
  const auto [fraction, exponent] = splitExponential(x);
  return fraction * powerOfTwo(exponent, x);
}

Expr exponential(const Expr& x) {
  const auto [fraction, exponent] =
      splitExponential(isSingle(x) ? clamp(x, -104, 89) : clamp(x, -746, 710));
  // In two steps, which reach the subnormals and infinity.
  const Expr half = exponent >> 1;
  return fraction * powerOfTwo(half, x) * powerOfTwo(exponent - half, x);
}

Expr logarithm(const Expr& x) {
  const Format format = formatOf(x);
  const DType bits = bitsOf(x.dtype());
  const Expr subnormal = x < std::ldexp(1.0, 1 - format.bias);
  const Expr normal = bitcast(select(subnormal, x * std::ldexp(1.0, format.mantissaBits), x), bits);
  // x is 2^e times 1 + f, which lies between the roots of a half and of 2.
  const Expr least = bitcast(constant(x.dtype(), std::numbers::sqrt2 / 2), bits);
  const Expr shift = (normal - least) >> format.mantissaBits;
  const Expr f = bitcast(normal - (shift << format.mantissaBits), x.dtype()) - 1;
  const Expr e =
      cast(cast(select(subnormal, shift - format.mantissaBits, shift), DType::I32), x.dtype());
  // log(1 + f) is 2 atanh(s), and 2s is f - s·f.
  const Expr s = f / (f + 2);
  const Expr u = s * s;
  const Expr rest =
      u * polynomial(u, series(isSingle(x) ? 4 : 10, [](int n) { return 2.0 / (2 * n + 3); }));
  const Expr result = e * format.ln2High + (f - (s * (f - rest) - e * format.ln2Low));
  const Expr special = select(eq(x, 0), -HUGE_VAL, select(x < 0, NAN, x));
  return select((x > 0) & (x < HUGE_VAL), result, special);
}

Expr hyperbolicTangent(const Expr& x) {
  // (tanh(x)/x - 1) / x², in x², for |x| below 0.625.
  static const Coefficients kSingle = {-0.3333332894, 0.1333276974, -0.05385090958, 0.020997179,
                                       -0.006096714166};
  static const Coefficients kDouble = {
      -0.33333333333333331,   0.13333333333333042,     -0.053968253967896992,
      0.021869488519008305,   -0.0088632351032408782,  0.0035921217511549622,
      -0.0014557754120478055, 0.00058966065777570434,  -0.0002375906496055562,
      9.2571161295567687e-05, -3.1201101425797402e-05, 6.485163482793113e-06};
  const Expr a = abs(x);
  const Expr u = x * x;
  const Expr small = a + a * u * polynomial(u, isSingle(x) ? kSingle : kDouble);
  const Expr large = 1 - 2 / (normalExponential(minimum(a + a, 40)) + 1);
  return copySign(select(a < 0.625, small, large), x);
}

/// 1 - 2^y, where 2^y is erfc. Near 0 the ones cancel exactly, so one formula serves everywhere.
Expr singleErrorFunction(const Expr& x) {
  // log2(erfc(x))/x, up to 4.
  static const Coefficients kLogarithm = {-1.627907089,    -0.9184432571,    -0.1483321169,
                                          0.02788436837,   -0.0003130525519, -0.001791468088,
                                          0.0005435731346, -5.775311164e-05};
  // (1 - 2^r)/r, for |r| up to a half.
  static const Coefficients kPower = {-0.6931471879,   -0.2402264979,   -0.05550357426,
                                      -0.009618237492, -0.001339073942, -0.000154035194};
  const Expr a = minimum(abs(x), 4);
  const Expr y = a * polynomial(a, kLogarithm);
  const auto [n, exponent] = nearestInteger(y);
  const Expr r = y - n;
  const Expr power = powerOfTwo(exponent, x);
  return copySign(r * power * polynomial(r, kPower) + (1 - power), x);
}

Expr doubleErrorFunction(const Expr& x) {
  // erf(x)/x, in x², for |x| below 1.
  static const Coefficients kSmall = {
      1.1283791670955126,      -0.37612638903183543,    0.11283791670945006,
      -0.02686617064323777,    0.0052239776071164225,   -0.00085483259753896918,
      0.00012055294904839707,  -1.4924736907419661e-05, 1.6447424703317362e-06,
      -1.6208483801871705e-07, 1.3720064546777686e-08,  -7.7958988270021425e-10};
  // erfc(x)·exp(x²), in (x - 2.5)/(x + 2.5), from 1 to 6.
  static const Coefficients kLarge = {
      0.21080636406114356,     -0.37173673394897322,    0.251713193217456,
      -0.12503305237885554,    0.039922539074783797,    -0.0039937011641469865,
      -0.002642365927759658,   0.00087591540191688552,  0.00022837955896605415,
      -0.00012887649615317198, -3.4172229273553035e-05, 1.8609712314617464e-05,
      7.4848011785262808e-06,  -2.2842173094341345e-06, -1.5625258507743161e-06,
      8.1343807092296341e-08};
  const Expr a = minimum(abs(x), 6);
  const Expr complement = normalExponential(-(a * a)) * polynomial((a - 2.5) / (a + 2.5), kLarge);
  return copySign(select(a < 1, a * polynomial(a * a, kSmall), 1 - complement), x);
}

/// The angle `a`, an f64 of at least 2^20, as a fraction of a turn in 64 bits. It multiplies the
/// mantissa by just those bits of 2/π that matter at its exponent, as Payne and Hanek do.
Expr fractionOfTurn(const Expr& a, bool wasSingle) {
  constexpr std::array<uint64_t, 19> kTwoOverPi = {0,
                                                   0xa2f9836e4e441529,
                                                   0xfc2757d1f534ddc0,
                                                   0xdb6295993c439041,
                                                   0xfe5163abdebbc561,
                                                   0xb7246e3a424dd2e0,
                                                   0x06492eea09d1921c,
                                                   0xfe1deb1cb129a73e,
                                                   0xe88235f52ebb4484,
                                                   0xe99c7026b45f7e41,
                                                   0x3991d639835339f4,
                                                   0x9c845f8bbdf9283b,
                                                   0x1ff897ffde05980f,
                                                   0xef2f118b5a0a6d1f,
                                                   0x6d367ecf27cb09b7,
                                                   0x4f463f669e5fea2d,
                                                   0x7527bac7ebe5f17b,
                                                   0x3d0739f78a5292ea,
                                                   0x6bfb5fb11f8d5d08};
  const auto word = [](uint64_t bits) {
    return integerConstant(DType::U64, static_cast<int64_t>(bits));
  };
  const Expr bits = bitcast(a, DType::U64);
  const Expr mantissa = (bits & word((1ULL << 52) - 1)) | word(1ULL << 52);
  const Expr start = (bits >> 52) - (1075 + 2 - 64);
  const auto table = [&](int skipped) {
    Expr found = word(kTwoOverPi.at(skipped));
    for (int i = 1; i <= (wasSingle ? 2 : 16); ++i) {
      found = select(eq(start >> 6, i), word(kTwoOverPi.at(i + skipped)), found);
    }
    return found;
  };
  const auto window = [&](int skipped) {
    return (table(skipped) << start) | (table(skipped + 1) >> 1 >> ~start);
  };
  const auto lower = [&](const Expr& x) { return x & word(0xffffffff); };
  const Expr low = window(1);
  return mantissa * window(0) + (mantissa >> 32) * (low >> 32) +
         (((mantissa >> 32) * lower(low)) >> 32) + ((lower(mantissa) * (low >> 32)) >> 32);
}

/// Works in f64 whatever the dtype.
Expr sineOrCosine(const Expr& x, bool cosine) {
  constexpr std::array kHalfPi = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2e037073p-69};
  const Expr a = abs(cast(x, DType::F64));
  // The angle is `quadrant` right angles and then `r`.
  const auto sine = [&](const Expr& quadrant, const Expr& r) {
    const auto part = [&](int first) {
      const auto coefficient = [&](int n) {
        return (n % 2 == 0 ? -1 : 1) / factorial(2 * n + first);
      };
      return r * r * polynomial(r * r, series(isSingle(x) ? 5 : 8, coefficient));
    };
    const Expr turned = quadrant + (cosine ? 1 : 0);
    const Expr magnitude = select(eq(turned & 1, 0), r + r * part(3), 1 + part(2));
    return select(eq(turned & 2, 0), magnitude, -magnitude);
  };
  const Expr n = round(a * (2 / std::numbers::pi));
  const Expr near = sine(cast(n, DType::I32), a - n * kHalfPi[0] - n * kHalfPi[1] - n * kHalfPi[2]);
  const Expr turn = fractionOfTurn(a, isSingle(x));
  const Expr far =
      sine(cast((turn + 0x1p61) >> 62, DType::I32),
           cast(bitcast(turn << 2, DType::I64), DType::F64) * (std::numbers::pi * 0x1p-65));
  const Expr result = cast(apply(Op::If, {(a >= 0x1p20) & (a < HUGE_VAL), far, near}), x.dtype());
  return cosine ? result : select(signBit(x), -result, result);
}

Expr widenHalf(const Expr& x) {
  const Expr bits = cast(bitcast(x, DType::U16), DType::U32);
  if (x.dtype() == DType::BF16) return bitcast(bits << 16, DType::F32);
  const Expr magnitude = (bits & 0x7fff) << 13;
  const Expr subnormal =
      bitcast(cast(cast(bits & 0x3ff, DType::I32), DType::F32) * 0x1p-24, DType::U32);
  const Expr finite = select(magnitude < 0x00800000, subnormal, magnitude + 0x38000000);
  const Expr whole = select(magnitude < 0x0f800000, finite, magnitude | 0x7f800000);
  return bitcast(whole | ((bits & 0x8000) << 16), DType::F32);
}

/// Rounds to nearest, and ties to even.
Expr narrowToHalf(const Expr& x, DType dtype) {
  const Expr bits = bitcast(x, DType::U32);
  const auto dropBits = [](const Expr& number, int count) {
    return (number + ((1 << (count - 1)) - 1) + ((number >> count) & 1)) >> count;
  };
  const auto finish = [&](const Expr& half) { return bitcast(cast(half, DType::U16), dtype); };
  if (dtype == DType::BF16) return finish(select(isNan(x), 0x7fc0, dropBits(bits, 16)));
  const Expr a = abs(x);
  // Adding a half leaves a subnormal's bits, rounded, at the end of the mantissa.
  const Expr subnormal = bitcast(a + 0.5, DType::U32) - 0x3f000000;
  const Expr finite =
      select(a < 0x1p-14, subnormal, dropBits(bitcast(a, DType::U32) - 0x38000000, 13));
  const Expr whole = select(isNan(x), 0x7e00, select(a < 65536, finite, 0x7c00));
  return finish(whole | ((bits >> 16) & 0x8000));
}

}  // namespace

Expr expandFunction(const Expr& node) {
  const Expr& x = node->operands.at(0);
  switch (node->op) {
    case Op::Exp: return exponential(x);
    case Op::Log: return logarithm(x);
    case Op::Tanh: return hyperbolicTangent(x);
    case Op::Erf: return isSingle(x) ? singleErrorFunction(x) : doubleErrorFunction(x);
    case Op::Sin: return sineOrCosine(x, false);
    case Op::Cos: return sineOrCosine(x, true);
    default: throw InternalError("{} has no expansion", name(node->op));
  }
}

std::optional<Expr> expandLogistic(const Expr& node) {
  if (node->op != Op::Div || !isSingle(node)) return std::nullopt;
  const Expr& divisor = node->operands[1];
  if (divisor->op != Op::Add || divisor->operands[0]->op != Op::Exp ||
      divisor->operands[1] != constant(DType::F32, 1)) {
    return std::nullopt;
  }
  // Beside the 1, nothing below the range counts. Half the power of two is finite up to its top.
  const auto [fraction, exponent] =
      splitExponential(clamp(divisor->operands[0]->operands[0], -80, 89));
  return node->operands[0] / ((fraction + fraction) * powerOfTwo(exponent - 1, node) + 1);
}

Expr expandHalfCast(const Expr& x, DType dtype) {
  if (x.dtype() == DType::F32) return narrowToHalf(x, dtype);
  return dtype == DType::F32 && isHalf(x.dtype()) ? widenHalf(x) : cast(cast(x, DType::F32), dtype);
}

Expr expOfNonPositive(const Expr& x) {
  // At this limit the exponent's field is 0, and so is the power of two.
  return normalExponential(maximum(x, -88));
}

}  // namespace aotc::kernels
