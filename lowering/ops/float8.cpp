#include "lowering/ops/float8.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/float8.h"
#include "lowering/ops/builder.h"

namespace aotc::lowering {
namespace {

// The layout of an f32.
constexpr int kFractionBits = 23;
constexpr int kBias = 127;
constexpr int kMagnitude = 0x7fff'ffff;
constexpr int kInfinity = 0x7f80'0000;
constexpr int kNan = 0x7fc0'0000;

constexpr int kSign = 0x80;
constexpr int kSignShift = 24;

/// A sign, an exponent and a fraction. Codes are the seven bits after the sign.
struct Format {
  DType dtype;
  int fractionBits;
  int bias;
  /// The code of the greatest finite number.
  int largest;
  /// The code for what rounds beyond that: the same again, infinity, or NaN.
  int overflow;
  int nan;

  /// Otherwise its byte is the only NaN.
  bool hasNegativeZero() const { return nan != kSign; }
  /// The distance between subnormal numbers.
  double quantum() const { return std::ldexp(1, 1 - bias - fractionBits); }
  /// What takes the code of a normal number to the leading bits of an f32.
  int rebias() const { return (kBias - bias) << fractionBits; }
  int droppedBits() const { return kFractionBits - fractionBits; }
};

constexpr auto kFormats = std::to_array<Format>({
    {ir::kFloat8E4M3, 3, 7, 0x7e, 0x7e, 0x7f},
    {ir::kFloat8E5M2, 2, 15, 0x7b, 0x7c, 0x7f},
    {ir::kFloat8E4M3Uz, 3, 8, 0x7f, kSign, kSign},
    {ir::kFloat8E5M2Uz, 2, 16, 0x7f, kSign, kSign},
});

const Format& formatOf(DType dtype) {
  const auto* found = std::ranges::find(kFormats, dtype, &Format::dtype);
  if (found == kFormats.end()) throw Unsupported("{} is not a signed float8 dtype", name(dtype));
  return *found;
}

// An e8m0 number is the exponent of an f32. So its least is subnormal there, and has this bit.
constexpr int kHalf = 1 << (kFractionBits - 1);
constexpr int kExponentOfNan = 0xff;

Expr fromExponent(const Expr& code) {
  const Expr bits = select(eq(code, kExponentOfNan), kNan, maximum(code << kFractionBits, kHalf));
  return bitcast(bits, DType::F32);
}

Expr toExponent(const Expr& x) {
  const Expr bits = minimum(bitcast(x, DType::I32) & kMagnitude, kInfinity);
  // Ties go up. The first is half-way between that subnormal and the least normal number.
  return select(bits < 1.5 * kHalf, 0, (bits + kHalf) >> kFractionBits);
}

}  // namespace

double largestFloat8(DType dtype) {
  const Format& format = formatOf(dtype);
  const int one = 1 << format.fractionBits;
  return std::ldexp((one + format.largest % one) * format.quantum(), format.largest / one - 1);
}

Expr fromFloat8(const Expr& byte, DType dtype) {
  const Expr all = cast(byte, DType::I32);
  if (dtype == ir::kFloat8E8M0) return fromExponent(all);
  const Format& format = formatOf(dtype);
  const Expr code = all & (kSign - 1);
  const Expr subnormal = bitcast(cast(code, DType::F32) * format.quantum(), DType::I32);
  const Expr normal = (code + format.rebias()) << format.droppedBits();
  Expr bits = select(code < (1 << format.fractionBits), subnormal, normal);
  bits = select(format.hasNegativeZero() ? code > format.overflow : eq(all, kSign), kNan, bits);
  if (format.hasNegativeZero() && format.overflow != format.largest) {
    bits = select(eq(code, format.overflow), kInfinity, bits);
  }
  return bitcast(bits | ((all & kSign) << kSignShift), DType::F32);
}

Expr toFloat8(const Expr& x, DType dtype) {
  if (dtype == ir::kFloat8E8M0) return cast(toExponent(x), DType::U8);
  const Format& format = formatOf(dtype);
  const int dropped = format.droppedBits();
  const Expr all = bitcast(x, DType::I32);
  const Expr bits = minimum(all & kMagnitude, kInfinity);
  // To even: a tie carries only if the last bit that stays is set.
  const Expr rounded = (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
  const Expr quanta = bitcast(bits, DType::F32) * (1 / format.quantum());
  Expr code = select(quanta < (1 << format.fractionBits), cast(round(quanta), DType::I32),
                     minimum(rounded - format.rebias(), format.overflow));
  code = select(isNan(x), format.nan, code);
  const Expr withSign = code | ((all >> kSignShift) & kSign);
  return cast(format.hasNegativeZero() ? withSign : select(eq(code, 0), 0, withSign), DType::U8);
}

}  // namespace aotc::lowering
