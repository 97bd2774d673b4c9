// With narrowed products a norm's result is needed twice: in f32 by the residual, and in half
// precision by the next matmul. A kernel of its own for the second would cost a launch and a read.
#include <unordered_map>

#include "lowering/origins.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"
#include "lowering/reads.h"

namespace aotc::lowering {
namespace {

/// The f32 tensor that the node rounds to half precision, element for element in memory.
std::optional<Value> roundedTensor(const Graph& graph, const Node& node) {
  if (!node.is<prim::Compute>() || bodyOf(node)->op != Op::Cast) return std::nullopt;
  const ir::Tensor& result = graph[node.results[0]];
  const Expr& source = bodyOf(node)->operands[0];
  if (!isHalf(result.dtype) || source->op != Op::Load || source.dtype() != DType::F32) {
    return std::nullopt;
  }
  return readsInStep(graph, node, source) ? std::optional(source->source) : std::nullopt;
}

}  // namespace

void fuseCasts(Graph& graph) {
  const std::vector<bool> constant = findConstants(graph);
  const std::vector<bool> leaves = findLeaving(graph);
  // By value id, the position of each loop that could take a further result.
  std::unordered_map<int, size_t> loops;
  std::vector<Node> kept;
  for (Node& node : graph.body.nodes) {
    if (opensRegion(node) || closesRegion(node) || !node.binds.empty()) loops.clear();
    if (node.is<prim::Compute>() && !constant[node.results[0].id] && !leaves[node.results[0].id]) {
      const std::optional<Value> source = roundedTensor(graph, node);
      if (const auto loop = source ? loops.find(source->id) : loops.end(); loop != loops.end()) {
        Node& host = kept[loop->second];
        host.results.push_back(node.results[0]);
        host.as<prim::Compute>().others.push_back(
            cast(accumulator(DType::F32), bodyOf(node).dtype()));
        mergeOrigins(host, originsOf(node));
        continue;
      }
      loops.emplace(node.results[0].id, kept.size());
    }
    kept.push_back(std::move(node));
  }
  graph.body.nodes = std::move(kept);
}

}  // namespace aotc::lowering
