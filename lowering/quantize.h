// Weights of fewer bits. They are rounded to the nearest step when they are prepared, like any
// other constant, and kernels turn them back into floats in their registers.
#pragma once

#include "lowering/precision.h"

namespace aotc::lowering {

/// How four-bit weights are packed into u32s. Along the depth, each group has a header: its step as
/// a bf16 in the high half, and its least value in the low. A word holds the numbers of steps for
/// eight neighbours, the first in its lowest bits.
struct Int4Packing {
  static constexpr int kGroup = 32;
  static constexpr int kInWord = 8;
  static constexpr int kWordsInGroup = kGroup / kInWord;

  /// The weight that is `which`, a u32, within its word.
  static Expr weight(const Expr& header, const Expr& word, const Expr& which) {
    const Expr steps = cast(bitcast((word >> (which << 2)) & 15, DType::I32), DType::F32);
    return steps * step(header) + least(header);
  }
  static Expr step(const Expr& header) { return bitcast(header & 0xffff0000, DType::F32); }
  static Expr least(const Expr& header) { return bitcast(header << 16, DType::F32); }
};

/// The right operand of a matmul that states its quantization. Constructing it emits the search for
/// its scales.
class QuantizedWeights {
 public:
  QuantizedWeights(Builder& builder, const prim::Product::Operand& operand,
                   const OperandCaster& narrow);

  const prim::Product::Quantization& quantization() const { return quantization_; }
  bool isGrouped() const { return quantization_.group != 0; }
  /// With four bits, it is padded with whole weights to a whole group.
  Sym depth() const {
    return isGrouped() ? scales_.size(1) * Int4Packing::kGroup : weights_.size(0);
  }
  Sym columns() const { return weights_.size(1); }

  // With eight bits, a weight is an i8 times its column's scale.
  Expr byte(const Sym& depth, const Sym& column) const;
  Expr scale(const Sym& column) const { return scales_({column}); }

  // With four.
  Expr header(const Sym& group, const Sym& column) const { return scales_({column, group}); }
  Expr word(const Sym& group, const Sym& word, const Sym& column) const;

 private:
  Expr at(const Sym& depth, const Sym& column) const;

  Tensor weights_;
  prim::Product::Quantization quantization_;
  Tensor scales_;
};

}  // namespace aotc::lowering
