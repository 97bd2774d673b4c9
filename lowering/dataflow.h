#pragma once

#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

/// Who makes and who reads each tensor that the graph has now. It points into the graph's list of
/// nodes, and so sees a node that is replaced in place.
class Dataflow {
 public:
  explicit Dataflow(const Graph& graph);

  const Graph& graph() const { return graph_; }
  /// As `findConstants`.
  bool isConstant(Value tensor) const { return constant_.at(tensor.id); }
  /// Whether all that it loads is.
  bool isConstant(const Expr& expr) const;
  /// Whether it can be done when the weights are prepared.
  bool isConstant(const prim::Product& product) const;
  /// Null for an input.
  const Node* producerOf(Value tensor) const { return producers_.at(tensor.id); }
  /// Null unless one node reads it, and it does not leave the graph.
  const Node* soleReaderOf(Value tensor) const { return soleReaders_.at(tensor.id); }
  /// The tensor's element, as a load or a conversion of one, past all the nodes that only do that.
  Expr throughViews(Value tensor) const;
  size_t positionOf(const Node& node) const { return &node - graph_.body.nodes.data(); }

 private:
  const Graph& graph_;
  std::vector<bool> constant_;
  std::vector<const Node*> producers_;
  std::vector<const Node*> soleReaders_;
};

}  // namespace aotc::lowering
