// Unselected products, taken apart for the backends, and as plain loops for the cases that those
// have no better kernel for.
#pragma once

#include "lowering/ops/builder.h"
#include "lowering/origins.h"

namespace aotc::lowering {

/// Whether it is a matmul whose right operand is more than one row or column, so that a kernel for
/// products gains on plain loops.
bool multipliesMatrices(const prim::Product& product);

/// A product with no window: [batch..., rows..., depth] times [batch..., depth, columns].
struct Matmul {
  Matmul(Builder& builder, const Node& node);

  /// The right operand's element, at an index of that shape.
  Expr rhs(const Index& index) const;
  /// The sums, as loops. It refers to this object.
  ElementFn direct() const;

  const prim::Product& product;
  Tensor lhs;
  Shape batch;
  Shape rows;
  Sym columns;
  Sym depth;
};

/// A product with a window.
struct Convolution {
  Convolution(Builder& builder, const Node& node);

  /// What follows the batch and the channel.
  static Shape spatial(const Shape& shape) { return sliceOf(shape, 2, shape.size()); }

  /// The order in memory that has the channels innermost.
  static Order channelsLast(const Shape& shape);

  bool isDepthwise() const { return inputsPerGroup == 1 && groups != 1; }
  /// How much of the padded input the windows cover, along one of their dimensions.
  Sym reach(size_t d) const {
    return (places[d] - 1) * stride[d] + (kernel[d] - 1) * dilation[d] + 1;
  }
  /// Where, in the padded input, a tap of the window at `place` lies.
  Index tap(const Index& place, const Index& offset) const;
  /// The index into the input, which may lie outside it, of a place in the padded input.
  Index unpadded(const Sym& image, const Sym& channel, Index at) const;
  /// The sums, as loops over the window with vectors across the channels. It refers to this object.
  ElementFn direct() const;

  Builder& builder;
  const prim::Product& product;
  Tensor input;
  Tensor weight;
  Shape stride;
  Shape padding;
  Shape dilation;
  Sym groups;
  Shape kernel;
  Shape places;
  Sym inputsPerGroup;
  Sym outputsPerGroup;
};

/// Defines the result of a product: its epilogues of these sums.
void finish(Builder& builder, const Node& node, const ElementFn& sum);

/// Defines the node's result, by a function of its index.
inline void define(Builder& builder, const Node& node, const ElementFn& element) {
  const Index index = indexOver(builder.graph()[node.results[0]].shape);
  Node made = computeNode(node.results[0], element(index), node.location);
  if (computes(made)) made.origins = node.origins;
  builder.append(std::move(made));
}

}  // namespace aotc::lowering
