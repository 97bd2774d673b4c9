#include <algorithm>
#include <utility>

#include "lowering/passes/passes.h"
#include "lowering/prims.h"

namespace aotc::lowering {

void advanceResults(Graph& graph) {
  std::vector<bool> isResult(graph.tensors.size());
  for (const Value result : graph.body.results) isResult[result.id] = true;

  // Each group is a node that stays, and then those that have moved up to it.
  std::vector<std::vector<Node>> groups(1);
  std::vector<size_t> groupOf(graph.tensors.size());
  // The symbols that come from data, and the last group that binds or checks any.
  std::vector<Sym> bound;
  size_t settled = 0;
  const auto usesData = [&](const Node& node) {
    std::vector<Sym> symbols = symbolsOf(node);
    for (const Value result : node.results) {
      for (const Sym& size : graph[result].shape) collectSymbols(size, symbols);
    }
    return std::ranges::find_first_of(symbols, bound) != symbols.end();
  };
  int depth = 0;
  for (Node& node : std::exchange(graph.body.nodes, {})) {
    size_t group = groups.size();
    if (node.is<prim::Compute>() && isResult[node.results[0].id]) {
      group = usesData(node) ? settled : 0;
      forEachOperand(node, [&](Value operand) { group = std::max(group, groupOf[operand.id]); });
    } else {
      groups.emplace_back();
    }
    depth += (opensRegion(node) ? 1 : 0) - (closesRegion(node) ? 1 : 0);
    if (depth == 0 && (!node.binds.empty() || (node.is<prim::Assert>() && usesData(node)))) {
      bound.insert(bound.end(), node.binds.begin(), node.binds.end());
      settled = group;
    }
    for (const Value result : node.results) groupOf[result.id] = group;
    groups[group].push_back(std::move(node));
  }
  for (std::vector<Node>& group : groups) {
    std::ranges::move(group, std::back_inserter(graph.body.nodes));
  }
}

}  // namespace aotc::lowering
