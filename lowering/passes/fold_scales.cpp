#include "lowering/passes/fold_scales.h"

#include <unordered_map>

#include "lowering/origins.h"
#include "lowering/passes/passes.h"

namespace aotc::lowering {
namespace {

/// The scale, if the node is `x[n, c, ...] * scale[c]`.
std::optional<Value> channelScale(const Graph& graph, const Node& node) {
  if (node.op != prim::kCompute || bodyOf(node)->op != Op::Mul) return std::nullopt;
  const Shape& shape = graph[node.results[0]].shape;
  const Index index = indexOver(shape);
  const Expr& x = bodyOf(node)->operands[0];
  const Expr& scale = bodyOf(node)->operands[1];
  if (x->op != Op::Load || scale->op != Op::Load || shape.size() < 2) return std::nullopt;
  const bool matches =
      x->indices == index && graph[x->source].shape == shape && scale->indices == Index{index[1]};
  return matches ? std::optional(scale->source) : std::nullopt;
}

}  // namespace

Node scaledConvolution(Builder& builder, Node convolution, Value scale) {
  const Tensor factors = builder.tensor(scale);
  for (const std::string_view name : {"weight", "bias"}) {
    if (convolution.arg(name).isNone()) continue;
    const Tensor old = builder.tensor(convolution.arg(name).get<Value>());
    const auto element = [&](const Index& i) { return old(i) * factors({i[0]}); };
    convolution.set(name, {builder.compute(old.shape, element).value});
  }
  return convolution;
}

void foldScales(Graph& graph) {
  const std::vector<bool> constant = findConstants(graph);
  const std::vector<int> users = countUsers(graph);
  std::unordered_map<int, Node> convolutions;
  Builder builder(graph);
  for (Node& node : graph.body.nodes) {
    if (node.op == prim::kConv && users[node.results[0].id] == 1 &&
        constant[node.arg("weight").get<Value>().id]) {
      convolutions.emplace(node.results[0].id, node);
    }
    const std::optional<Value> scale = channelScale(graph, node);
    const auto found = scale && constant[scale->id]
                           ? convolutions.find(bodyOf(node)->operands[0]->source.id)
                           : convolutions.end();
    if (found == convolutions.end()) {
      builder.append(std::move(node));
      continue;
    }
    // The first convolution stays behind, unused.
    builder.setLocation(node.location);
    Node scaled = scaledConvolution(builder, found->second, *scale);
    scaled.results = node.results;
    mergeOrigins(scaled, originsOf(node));
    builder.append(std::move(scaled));
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering
