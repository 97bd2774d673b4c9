#include "lowering/ops/complex/tensors.h"

#include <algorithm>

#include "ir/complex.h"

namespace aotc::lowering {

ComplexTensors::ComplexTensors(Graph& graph) {
  for (int id = 0; id < std::ssize(graph.tensors); ++id) {
    if (!ir::isComplex(graph.tensors[id].dtype)) continue;
    graph.tensors[id] = asReal(graph.tensors[id]);
    values_.insert({id});
  }
}

bool ComplexTensors::areIn(const Node& node) const {
  const auto isComplex = [&](Value value) { return has(value); };
  return std::ranges::any_of(node.aten().args,
                             [](const ir::NamedArg& arg) { return !!complexOf(arg.value); }) ||
         (!values_.empty() && (std::ranges::any_of(node.results, isComplex) ||
                               std::ranges::any_of(operandsOf(node), isComplex)));
}

}  // namespace aotc::lowering
