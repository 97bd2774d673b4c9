// Decomposition's way out, for a node that it cannot compile.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "lowering/foreign/schema.h"
#include "lowering/ops/builder.h"
#include "lowering/ops/complex/tensors.h"

namespace aotc::lowering::foreign {

class Fallback {
 public:
  /// Takes the `prim.declare` nodes out of an imported graph, unwraps its operators, and makes its
  /// complex tensors real.
  explicit Fallback(Graph& graph);

  const ComplexTensors& complexTensors() const { return complex_; }
  /// Whether the graph came with any declaration.
  bool wasAsked() const { return !schemas_.empty() || !problems_.empty(); }
  bool declares(const Node& node) const { return schemas_.contains(node.op()); }
  /// Why an operator has no schema, if that is known.
  std::string problemOf(const Node& node) const;

  /// Emits a call of a declared operator, which binds all of the node's symbols, and returns its
  /// results. `operandOf` lowers an argument. Throws Unsupported.
  Tensors call(Builder& builder, const Node& node,
               const std::function<Tensor(Value)>& operandOf) const;

 private:
  /// Returns the graph.
  Graph& takeDeclarations(Graph& graph);

  Schemas schemas_;
  std::map<std::string, std::string> problems_;
  ComplexTensors complex_;
};

}  // namespace aotc::lowering::foreign
