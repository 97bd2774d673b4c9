// In-place and `out=` operators, as the pure operators that they are forms of.
#pragma once

#include <optional>
#include <vector>

#include "lowering/ops/table.h"

namespace aotc::lowering {

struct Form {
  const Operator* op;
  /// The node, with the arguments that `op` takes.
  Node node;
  /// The tensors that the results are written to, if any.
  std::vector<Value> targets;
  /// Whether it changes which elements its first argument names, and not the elements.
  bool changesView = false;
};

/// The operator of the table that does the node's work, if there is one.
std::optional<Form> formOf(const Graph& graph, const Node& node);

}  // namespace aotc::lowering
