// Reading the quantization that an operand states.
#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

using Quantization = prim::Product::Quantization;

/// Each function takes an index of the operand's tensor.
class Codes {
 public:
  Codes(Builder& builder, const Quantization& quantization);

  const Quantization& stated() const { return stated_; }
  const Tensor& tensor() const { return codes_; }
  /// Whether the scale or the zero changes along a dimension.
  bool variesAlong(size_t dimension) const { return stated_.block.at(dimension) != 0; }
  bool hasZeros() const;
  /// Whether they are `NarrowFloats`.
  bool areNarrowFloats() const { return codes_.dtype == DType::F16 && stated_.bits < 16; }
  /// The code as it is stored in `bits` bits, and the reverse.
  Expr encoded(const Index& index) const;
  Expr decoded(const Expr& stored) const;
  /// The u16 that holds a scale and a zero, if there is one.
  std::optional<Expr> compactTerms(const Index& index) const;

  // These are f32s.
  Expr scale(const Index& index) const;
  Expr zero(const Index& index) const;
  /// What `code`, which is at that index, stands for.
  Expr valueOf(const Expr& code, const Index& index) const;
  Expr value(const Index& index) const { return valueOf(codes_(index), index); }

 private:
  Expr ofBlock(Value tensor, const Index& index) const;

  Quantization stated_;
  Tensor codes_;
};

/// The shape of the scales and the zeros.
Shape blocksOf(const Shape& shape, const Shape& block);

/// Whether the loop only turns bytes into the floats that they stand for, by scales and zeros that
/// are far fewer.
bool dequantizes(const Graph& graph, const Node& node);

}  // namespace aotc::lowering
