#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "lowering/origins.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

/// The source, if the node copies a whole tensor and need not store it in any particular way.
std::optional<Value> copiedTensor(const Graph& graph, const Node& node) {
  if (!node.is<prim::Compute>() || bodyOf(node)->op != Op::Load) return std::nullopt;
  const Expr& body = bodyOf(node);
  const ir::Tensor& result = graph[node.results[0]];
  const ir::Tensor& source = graph[body->source];
  const bool same = source.shape == result.shape && body->indices == indexOver(result.shape);
  return same && result.order.empty() ? std::optional(body->source) : std::nullopt;
}

void mergeEqualNodes(Graph& graph) {
  // What leaves the graph keeps a node of its own: two results never share memory.
  const std::vector<bool> leaves = findLeaving(graph);
  std::unordered_map<int, Value> replaced;
  std::unordered_map<ir::Hash, Value, ir::ByHash> known;
  std::unordered_set<ir::Hash, ir::ByHash> asserted;
  // For each open region, the keys to forget at its end.
  std::vector<std::vector<ir::Hash>> learned(1);
  for (Node& node : std::exchange(graph.body.nodes, {})) {
    if (closesRegion(node)) {
      for (const ir::Hash& key : learned.back()) known.erase(key), asserted.erase(key);
      learned.pop_back();
    }
    if (opensRegion(node)) learned.emplace_back();
    replaceOperands(node, [&](Value value) {
      const auto found = replaced.find(value.id);
      return found == replaced.end() ? value : found->second;
    });
    if (const auto* check = node.getIf<prim::Assert>()) {
      const ir::Hash key = check->condition.hash();
      if (!asserted.insert(key).second) continue;
      learned.back().push_back(key);
    } else if (!hasEffects(node) && node.results.size() == 1 && !leaves[node.results[0].id]) {
      const Value result = node.results[0];
      ir::Hash key = hashOf(node).add(name(graph[result].dtype));
      for (const Sym& size : graph[result].shape) key.add(size.hash());
      for (const int d : graph[result].order) key.add(ir::Hash{static_cast<uint64_t>(d), 1});
      const auto [found, isNew] = known.emplace(key, copiedTensor(graph, node).value_or(result));
      if (isNew) learned.back().push_back(key);
      const Value first = found->second;
      if (first != result) {
        replaced[result.id] = first;
        noteEqual(graph, result, first);
        continue;
      }
    }
    graph.body.nodes.push_back(std::move(node));
  }
}

void removeDeadNodes(Graph& graph) {
  std::vector<bool> live = findLeaving(graph);
  std::vector<Node> kept;
  for (size_t i = graph.body.nodes.size(); i-- > 0;) {
    Node& node = graph.body.nodes[i];
    const auto isLive = [&](Value result) -> bool { return live[result.id]; };
    if (!hasEffects(node) && std::ranges::none_of(node.results, isLive)) continue;
    forEachOperand(node, [&](Value operand) { live[operand.id] = true; });
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.body.nodes = std::move(kept);
}

}  // namespace

void simplify(Graph& graph) {
  mergeEqualNodes(graph);
  removeDeadNodes(graph);
}

}  // namespace aotc::lowering
