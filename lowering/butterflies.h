// A butterfly picks, by an index, one of a few results that come from the same loads. So does any
// formula for the two parts of a complex number. Kernels compute all the cases at once, which takes
// a loop nest in which that index is still a variable of its own.
#pragma once

#include <optional>
#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

/// Whether the node is a pass of a transform: it stores each of its cases apart from the others.
/// Layouts must have been chosen.
bool isButterflyPass(const Graph& graph, const Node& node);

/// Which of a graph's loops would lose that shape by being fused into their readers.
class Butterflies {
 public:
  explicit Butterflies(const Graph& graph);

  /// Whether the producer may be inlined into its only reader. None if it has no such shape to
  /// keep, and so is left to the usual rules.
  std::optional<bool> mayFuse(const Node& producer, const Node& reader) const;

 private:
  const Graph& graph_;
  /// By value id.
  std::vector<bool> isPass_;
};

}  // namespace aotc::lowering
