// Decomposition holds a complex tensor as its pairs: a real tensor with a last dimension of 2.
#pragma once

#include <set>

#include "lowering/names.h"

namespace aotc::lowering {

class ComplexTensors {
 public:
  /// Makes the graph's complex tensors real, and remembers which they were.
  explicit ComplexTensors(Graph& graph);

  bool has(Value value) const { return values_.contains(value); }
  /// Whether the node takes or gives anything complex.
  bool areIn(const Node& node) const;

 private:
  std::set<Value> values_;
};

}  // namespace aotc::lowering
