// The CPU's one form of matmul and convolution: a contraction over a packed right operand. Packing
// is an ordinary node, so for weights it moves to compile time like any other constant.
#pragma once

#include <functional>
#include <vector>

#include "lowering/direct.h"

namespace aotc::lowering {

/// A product of shape `result`, whose last axis is its columns.
struct Contraction {
  /// Takes an index into the result and one into the depth.
  using Element = std::function<Expr(const Index&, const Index&)>;

  Shape result;
  /// The axes, other than the columns, on which the right operand depends.
  std::vector<int> batch;
  /// Its last size is whole words of the left operand.
  Shape depth;
  /// A load of an f64, an f32, a bf16 or a byte.
  Element lhs;
  Element rhs;
  /// From an index of the sums that it stands for, to one of `result`.
  std::function<Index(const Index&)> place = [](const Index& index) { return index; };
  /// As in `prim::Product::Quantization`.
  bool boundsPairs = false;
};

/// What a contraction reads in place of a product's two tensors, at the same indices.
struct Operands {
  ElementFn lhs;
  ElementFn rhs;
  /// What stands for zero on the left, where that is padded.
  ElementFn padding;
};

// These emit the copy that the left operand needs, and refer to their first argument.
Contraction contract(const Matmul& m, const Operands& operands);
/// An implicit GEMM: each row is a window of the padded, channels-last input, read where it lies.
Contraction contract(const Convolution& c, const Operands& operands);

/// The panel width, in floats, that wastes least.
int choosePanel(const Sym& columns);
/// How many columns they take the time of, in those panels.
double costOfColumns(const Sym& columns);

/// A tensor of [panels, `between`..., panel], in which `element` gets a column and the rest.
Tensor inPanels(Builder& builder, const Sym& columns, const Shape& between,
                const std::function<Expr(const Sym& column, const Index&)>& element);

/// Emits the packing of the right operand.
prim::Product::Operand packRight(Builder& builder, const Contraction& c);
/// Emits a packed product. `lhsTerms` is as in `prim::Product::Operand`.
Tensor emitGemm(Builder& builder, const Contraction& c, const prim::Product::Operand& rhs,
                const std::optional<Expr>& lhsTerms = {});
/// As that, but leaves the packing to the kernel. The depth has one dimension.
Tensor emitUnpackedGemm(Builder& builder, const Contraction& c);
inline Tensor emitGemm(Builder& builder, const Contraction& c) {
  return emitGemm(builder, c, packRight(builder, c));
}

}  // namespace aotc::lowering
