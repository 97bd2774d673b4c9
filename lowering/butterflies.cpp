#include "lowering/butterflies.h"

#include <algorithm>

#include "lowering/choices.h"
#include "lowering/indexing.h"
#include "lowering/inlining.h"
#include "lowering/prims.h"
#include "lowering/reads.h"

namespace aotc::lowering {
namespace {

/// Each case repeats the reader.
constexpr int kLargestFinish = 32;

/// Those by which the whole of the node's body is a choice.
Index outermostCasesOf(const Node& node) {
  if (!isElementwise(node)) return {};
  const Expr& body = bodyOf(node);
  if (body->op != Op::Select || body->operands[0]->op != Op::Index) return {};
  return caseVariablesOf(findChoosers(body));
}

/// Whether the reader is a short formula of one element, in loops of the producer's own shape.
bool onlyFinishes(const Graph& graph, const Node& producer, const Node& reader,
                  const Reads& reads) {
  const Expr& body = bodyOf(reader);
  const Shape& shape = graph[reader.results[0]].shape;
  return reads.loads.size() == 1 && !reads.guarded && sizeOf(body) <= kLargestFinish &&
         !contains(body, Op::Let) && !isTransform(body) &&
         graph[producer.results[0]].shape == shape && reads.loads[0]->indices == indexOver(shape);
}

}  // namespace

bool isButterflyPass(const Graph& graph, const Node& node) {
  const Index found = outermostCasesOf(node);
  if (found.empty()) return false;
  const int innermost = graph[node.results[0]].order.back();
  return std::ranges::none_of(found, [&](const Sym& x) { return x.atom()->id == innermost; });
}

Butterflies::Butterflies(const Graph& graph) : graph_(graph), isPass_(graph.tensors.size()) {
  for (const Node& node : graph.body.nodes) {
    if (isButterflyPass(graph, node)) isPass_[node.results[0].id] = true;
  }
}

std::optional<bool> Butterflies::mayFuse(const Node& producer, const Node& reader) const {
  // What reads a pass puts its results in order, which is quick only in the shape that it has.
  const auto isPass = [&](Value tensor) -> bool { return isPass_[tensor.id]; };
  const Value result = producer.results[0];
  if (isPass(result) || std::ranges::any_of(operandsOf(producer), isPass)) return false;
  const bool picks = isTransform(bodyOf(producer));
  if (!picks && outermostCasesOf(producer).empty()) return std::nullopt;

  if (!isElementwise(reader)) return false;
  const Reads reads = findReads(graph_, reader, result);
  const auto isInStep = [&](const Expr& load) { return readsInStep(graph_, reader, load); };
  if (!std::ranges::all_of(reads.loads, isInStep)) return false;
  return picks ? std::optional(onlyFinishes(graph_, producer, reader, reads)) : std::nullopt;
}

}  // namespace aotc::lowering
