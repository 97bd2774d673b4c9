// The left operand of a matmul, cut along the depth into blocks that each have their own scale. An
// outlier then costs only its own block any precision, and no row depends on another.
#pragma once

#include "lowering/dataflow.h"
#include "lowering/quantize/codes.h"

namespace aotc::lowering {

/// As [rows..., blocks, block], with zeros past the end. `element` stands for that of `x`.
Tensor inBlocks(const Tensor& x, const Shape& depth, const ElementFn& element);

/// Codes, and the two terms for each block that a microkernel takes.
class RowBlocks {
 public:
  /// As u8s, with the scale and the zero that span each block.
  static RowBlocks spanning(const Tensor& x, const Dataflow& flow);
  /// As i8s about 0, with each block's scale and the sum of its codes.
  static RowBlocks centred(const Tensor& x, const Shape& depth, const Dataflow& flow);
  /// Likewise, of i8s that are their own codes.
  static RowBlocks given(const Tensor& codes, const Shape& depth);

  /// How many blocks there are, and how long each is.
  Shape depth() const { return sliceOf(codes_.shape, codes_.rank() - 2, codes_.rank()); }
  /// Takes an index into the product's sums, and one into that depth.
  Expr code(const Index& sums, const Index& k) const {
    return codes_(concat(without(sums, sums.size() - 1), k));
  }
  /// The first.
  Expr terms() const { return terms_(Index(terms_.rank())); }

 private:
  RowBlocks(Tensor codes, Tensor terms) : codes_(std::move(codes)), terms_(std::move(terms)) {}

  Tensor codes_;
  Tensor terms_;
};

}  // namespace aotc::lowering
