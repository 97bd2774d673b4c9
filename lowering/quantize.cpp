#include "lowering/quantize.h"

#include <cmath>

namespace aotc::lowering {
namespace {

Expr stepsIn(const Expr& distance, const Expr& step, int least, int most) {
  return cast(clamp(select(step > 0, round(distance / step), 0), least, most), DType::I32);
}

Expr bf16Bits(const Expr& x) { return cast(bitcast(cast(x, DType::BF16), DType::U16), DType::U32); }

}  // namespace

QuantizedWeights::QuantizedWeights(Builder& builder, const prim::Product::Operand& operand,
                                   const OperandCaster& narrow)
    : weights_(builder.tensor(operand.element->source)),
      quantization_(operand.quantization.value()) {
  const auto finite = [&](const Expr& extent, const Expr& scale) {
    return builder.check(extent < HUGE_VAL, scale,
                         fmt::format("{} has a value that is not finite, and cannot be quantized; "
                                     "name its module with --keep-float32",
                                     narrow.describe(operand.element)));
  };
  if (!isGrouped()) {
    scales_ = builder.stored({columns()}, {0}, [&](const Index& i) {
      const Expr peak =
          reduce(Op::Max, {weights_.size(0)}, [&](const Index& k) { return abs(at(k[0], i[0])); });
      return finite(peak, peak / 127);
    });
    return;
  }
  scales_ = builder.stored({columns(), ceilDiv(weights_.size(0), Int4Packing::kGroup)}, {0, 1},
                           [&](const Index& i) {
                             const auto extreme = [&](Op op) {
                               return reduce(op, {Int4Packing::kGroup}, [&](const Index& k) {
                                 return at(i[1] * Int4Packing::kGroup + k[0], i[0]);
                               });
                             };
                             const Expr least = bf16Bits(extreme(Op::Min));
                             const Expr range = extreme(Op::Max) - Int4Packing::least(least);
                             return finite(abs(range), (bf16Bits(range / 15) << 16) | least);
                           });
}

Expr QuantizedWeights::at(const Sym& depth, const Sym& column) const {
  return weights_({min(depth, weights_.size(0) - 1), column});
}

Expr QuantizedWeights::byte(const Sym& depth, const Sym& column) const {
  return cast(stepsIn(at(depth, column), scale(column), -127, 127), DType::I8);
}

Expr QuantizedWeights::word(const Sym& group, const Sym& word, const Sym& column) const {
  const Expr own = header(group, column);
  Expr bits = integerConstant(DType::U32, 0);
  for (int i = 0; i < Int4Packing::kInWord; ++i) {
    const Expr weight = at(group * Int4Packing::kGroup + word * Int4Packing::kInWord + i, column);
    bits =
        bits |
        (cast(stepsIn(weight - Int4Packing::least(own), Int4Packing::step(own), 0, 15), DType::U32)
         << (4 * i));
  }
  return bits;
}

}  // namespace aotc::lowering
