#include "lowering/butterflies.h"

#include <algorithm>

#include "lowering/choices.h"
#include "lowering/prims.h"
#include "lowering/reads.h"

namespace aotc::lowering {
namespace {

Index caseVariablesOf(const Graph& graph, const Node& node) {
  if (!isElementwise(node)) return {};
  const Expr& body = bodyOf(node);
  if (body->op != Op::Select || body->operands[0]->op != Op::Index) return {};
  return findCaseVariables(body, indexOver(graph[node.results[0]].shape));
}

}  // namespace

bool isButterflyPass(const Graph& graph, const Node& node) {
  const Index found = caseVariablesOf(graph, node);
  if (found.empty()) return false;
  const int innermost = graph[node.results[0]].order.back();
  return std::ranges::none_of(found, [&](const Sym& x) { return x.atom()->id == innermost; });
}

Butterflies::Butterflies(const Graph& graph) : graph_(graph), isPass_(graph.tensors.size()) {
  for (const Node& node : graph.body.nodes) {
    if (isButterflyPass(graph, node)) isPass_[node.results[0].id] = true;
  }
}

bool Butterflies::keepsApart(const Node& producer, const Node& reader) const {
  // What reads a pass puts its results in order, which is quick only in the shape that it has.
  const auto isPass = [&](Value tensor) -> bool { return isPass_[tensor.id]; };
  const Value result = producer.results[0];
  if (isPass(result) || std::ranges::any_of(operandsOf(producer), isPass)) return true;
  if (caseVariablesOf(graph_, producer).empty()) return false;
  const auto isOutOfStep = [&](const Expr& load) {
    return load->source == result && !readsInStep(graph_, reader, load);
  };
  return !isElementwise(reader) ||
         std::ranges::any_of(findAll(bodyOf(reader), Op::Load), isOutOfStep);
}

}  // namespace aotc::lowering
