// A GPU has time for only some thirty instructions for each element that it moves, and converts far
// slower than it adds. So these round with plain arithmetic, and rely on the scale for the range.
#include "lowering/quantize/rows.h"

#include <cfloat>

#include "lowering/quantize/formats.h"
#include "lowering/quantize/weights.h"

namespace aotc::lowering {
namespace {

using enum ir::DType;

/// The sum has no bits for a fraction, and its lowest are those of the integer.
Expr nearestInteger(const Expr& x) { return cast(bitcast(x + 0x1.8p23, I32), I8); }

/// The byte of an E4M3 number, which is given as `NarrowFloats` states it. Scaled down so far, an
/// f32 has the same exponent bits, and is subnormal where that is.
Expr nearestFloat8(const Expr& x) {
  constexpr int kDropped = 20;
  const Expr bits = bitcast(x * 0x1p-112, U32);
  const Expr even = bits + ((1 << (kDropped - 1)) - 1) + ((bits >> kDropped) & 1);
  return cast(((even >> kDropped) & 0x7f) | ((even >> 24) & 0x80), U8);
}

}  // namespace

Quantization roundRows(const Tensor& x, bool toFloat8) {
  Builder& builder = *x.builder;
  const size_t last = x.shape.size() - 1;
  const Shape block = with(Shape(x.shape.size(), 1), last, 0);
  const Tensor scales = builder.compute(with(x.shape, last, 1), [&](const Index& i) {
    // The bits of a magnitude are in its order, and those of a NaN come last.
    const Expr peak = reduce(Op::Max, {x.shape[last]}, [&](const Index& k) {
      return bitcast(x(with(i, last, k[0])), I32) & INT32_MAX;
    });
    return maximum(bitcast(peak, F32) / (toFloat8 ? kGreatestFloat8 : kGreatestInt8), FLT_MIN);
  });
  Tensor codes = builder.stored(x.shape, rowMajor(x.rank()), [&](const Index& i) {
    const Expr steps = x(i) * (1 / scales(with(i, last, 0)));
    return toFloat8 ? nearestFloat8(steps) : nearestInteger(steps);
  });
  if (toFloat8)
    codes =
        builder.compute(x.shape, [&](const Index& i) { return NarrowFloats{8}.half(codes(i)); });
  return {.codes = codes.value, .scales = scales.value, .block = block};
}

}  // namespace aotc::lowering
