// The CPU's one form of matmul and convolution: a contraction over a packed right operand. Packing
// is an ordinary node, so for weights it moves to compile time like any other constant.
#pragma once

#include <functional>
#include <vector>

#include "lowering/quantize.h"

namespace aotc::lowering {

/// A product of shape `result`, whose last axis is its columns.
struct Contraction {
  Shape result;
  /// The axes, other than the columns, on which the right operand depends.
  std::vector<int> batch;
  Shape depth;
  /// Each takes an index into the result and one into the depth. The left is an f32, and the right
  /// that, an i8, or of half precision.
  std::function<Expr(const Index&, const Index&)> lhs;
  std::function<Expr(const Index&, const Index&)> rhs;
  /// Of the right.
  std::optional<prim::Product::Quantization> quantization;
};

/// Emits the packing, and a packed product.
Tensor emitGemm(Builder& builder, const Contraction& c);

/// [rows..., depth] times those weights.
Tensor emitGemm(const Tensor& lhs, const QuantizedWeights& weights);

}  // namespace aotc::lowering
