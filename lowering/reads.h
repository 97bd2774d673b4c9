// How a node reads its operands, which decides what may be fused with it.
#pragma once

#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

/// How a node reads one tensor.
struct Reads {
  std::vector<Expr> loads;
  /// How many of them are evaluated for each column, outside any reduction.
  int inColumns = 0;
  /// The most times that one of them is evaluated, at the example's sizes.
  double evaluations = 0;
  bool guarded = false;
  bool inReduction = false;
};

Reads findReads(const Graph& graph, const Node& node, Value tensor);

/// Whether it is a loop with one result and no reduction.
bool isElementwise(const Node& node);

/// Whether the node reads each element of the load's tensor just where it stores its own.
bool readsInStep(const Graph& graph, const Node& node, const Expr& load);

/// Whether two loads of tensors of one shape surely have no index in common, whatever values each
/// gives its variables.
bool areDisjoint(const Expr& a, const Expr& b);

}  // namespace aotc::lowering
