// With narrowed products a norm's result is needed twice: in f32 by the residual, and in half
// precision by the next matmul. A kernel of its own for the second would cost a launch and a read.
#include <unordered_map>

#include "lowering/cuda/passes.h"
#include "lowering/indexing.h"
#include "lowering/origins.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

/// The f32 tensor that the node rounds to half precision, element for element in memory.
std::optional<Value> roundedTensor(const Graph& graph, const Node& node) {
  if (node.op != prim::kCompute || bodyOf(node)->op != Op::Cast) return std::nullopt;
  const ir::Tensor& result = graph[node.results[0]];
  const Expr& source = bodyOf(node)->operands[0];
  if (!isHalf(result.dtype) || source->op != Op::Load || source.dtype() != DType::F32) {
    return std::nullopt;
  }
  const bool inStep = product(graph[source->source].shape) == product(result.shape) &&
                      offsetOf(graph, source) == offsetOf(result, indexOver(result.shape));
  return inStep ? std::optional(source->source) : std::nullopt;
}

}  // namespace

void fuseCasts(Graph& graph) {
  const std::vector<bool> constant = findConstants(graph);
  const std::vector<bool> leaves = findLeaving(graph);
  // By value id, the position of each loop that could take a second result.
  std::unordered_map<int, size_t> loops;
  std::vector<Node> kept;
  for (Node& node : graph.body.nodes) {
    if (opensRegion(node) || closesRegion(node) || !node.binds.empty()) loops.clear();
    if (node.op == prim::kCompute && !constant[node.results[0].id] && !leaves[node.results[0].id]) {
      const std::optional<Value> source = roundedTensor(graph, node);
      if (const auto loop = source ? loops.find(source->id) : loops.end(); loop != loops.end()) {
        kept[loop->second].results.push_back(node.results[0]);
        mergeOrigins(kept[loop->second], originsOf(node));
        loops.erase(loop);
        continue;
      }
      loops.emplace(node.results[0].id, kept.size());
    }
    kept.push_back(std::move(node));
  }
  graph.body.nodes = std::move(kept);
}

}  // namespace aotc::lowering
