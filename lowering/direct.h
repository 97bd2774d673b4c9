// Matmul and convolution as plain loops, for the cases that a device has no better kernel for.
#pragma once

#include "lowering/ops/builder.h"
#include "lowering/origins.h"

namespace aotc::lowering {

/// The arguments of a `prim::kConv`.
struct Convolution {
  Convolution(Builder& builder, const Node& node);

  /// What follows the batch and the channel.
  static Shape spatial(const Shape& shape) { return sliceOf(shape, 2, shape.size()); }

  bool isDepthwise() const { return inputsPerGroup == 1 && groups != 1; }
  /// Where, in the padded input, a tap of the window at `place` lies.
  Index tap(const Index& place, const Index& offset) const;
  /// The index into the input, which may lie outside it, of a place in the padded input.
  Index unpadded(const Sym& image, const Sym& channel, Index at) const;
  /// The sums, as loops over the window with vectors across the channels. It refers to this object.
  ElementFn direct() const;
  /// Defines the node's result as `sum` and the bias.
  void finish(const ElementFn& sum) const;

  Builder& builder;
  const Node& node;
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

/// Defines the result of a `prim::kMatmul`.
void multiplyDirectly(Builder& builder, const Node& node);

/// Defines the node's result, by a function of its index.
inline void define(Builder& builder, const Node& node, const ElementFn& element) {
  const Index index = indexOver(builder.graph()[node.results[0]].shape);
  Node made = computeNode(node.results[0], element(index), node.location);
  if (computes(made)) made.shares = node.shares;
  builder.append(std::move(made));
}

}  // namespace aotc::lowering
