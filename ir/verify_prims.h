// The rules of each primitive. Private to the verifier.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace aotc::ir {

/// Is shown the nodes of one block in order, once their tensors are known to exist.
class PrimVerifier {
 public:
  explicit PrimVerifier(const Graph& graph) : graph_(graph) {}

  /// The first rule that the node breaks, or nothing.
  std::string problemOf(const Node& node);
  bool isInRegion() const { return !open_.empty(); }

 private:
  class Rules;

  const Graph& graph_;
  /// The last marker of each region that has yet to end.
  std::vector<const Node*> open_;
};

}  // namespace aotc::ir
