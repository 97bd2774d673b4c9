// A float8 tensor is held as the u8 one of its bytes. An operator that only moves elements moves
// those. Any other computes in f32: its operands are widened, and its results rounded.
#pragma once

#include <map>
#include <optional>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

class Float8Tensors {
 public:
  /// Makes the graph's float8 tensors u8, and remembers what they were.
  explicit Float8Tensors(Graph& graph);

  bool has(Value value) const { return formats_.contains(value); }
  /// Whether the node takes or gives any.
  bool areIn(const Node& node) const;
  /// Whether it does, and has to see them as numbers.
  bool areComputedBy(const Node& node) const { return areIn(node) && !onlyMoves(node); }
  /// The node as its lowering is to see it, with u8 or f32 for float8 in `dtype` and its results.
  Node retyped(Node node);

  /// For a node that computes: the numbers in `held`, which a float8 `operand` was lowered to.
  Tensor widened(Value operand, const Tensor& held) const;
  /// For such a node: what `result` is held as.
  Tensor rounded(Value result, const Tensor& computed) const;

 private:
  /// Empty for a tensor that was not float8.
  std::optional<DType> formatOf(Value value) const;
  bool onlyMoves(const Node& node) const;

  Graph& graph_;
  std::map<Value, DType> formats_;
};

}  // namespace aotc::lowering
