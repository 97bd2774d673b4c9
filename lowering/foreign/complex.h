// Only foreign operators compute with complex numbers. In between, a complex tensor is a real one
// with a last dimension of 2.
#pragma once

#include <optional>
#include <set>

#include "lowering/names.h"

namespace aotc::lowering::foreign {

class ComplexTensors {
 public:
  /// Makes the graph's complex tensors real, and remembers which they were.
  explicit ComplexTensors(Graph& graph);

  bool has(Value value) const { return values_.contains(value); }
  /// Whether the node takes or gives anything complex.
  bool areIn(const Node& node) const;
  /// For such a node that only views or copies: one that does the same to the real tensors.
  std::optional<Node> realForm(const Node& node) const;

 private:
  std::set<Value> values_;
};

}  // namespace aotc::lowering::foreign
