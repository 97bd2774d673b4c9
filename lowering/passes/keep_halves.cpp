#include "lowering/passes/keep_halves.h"

#include <algorithm>

#include "lowering/dataflow.h"
#include "lowering/direct.h"
#include "lowering/epilogue.h"

namespace aotc::lowering {
namespace {

bool hasCodes(const Node& node) {
  const auto* product = node.getIf<prim::Product>();
  return product != nullptr && product->rhs.quantization;
}

bool hasWideWeights(const Dataflow& flow, const prim::Product& product) {
  return multipliesMatrices(product) && product.batch.empty() && !product.rhs.quantization &&
         product.rhs.dtype == DType::F32 && flow.isConstant(product.rhs.element) &&
         !flow.isConstant(product);
}

}  // namespace

void keepHalves(Graph& graph) {
  if (std::ranges::none_of(graph.body.nodes, hasCodes)) return;
  const Dataflow flow(graph);
  Builder builder(graph);
  for (Node node : graph.body.nodes) {
    auto* product = node.getIf<prim::Product>();
    if (product != nullptr && hasWideWeights(flow, *product)) {
      const Value weights = product->rhs.element->source;
      const Shape shape = graph[weights].shape;
      const Expr half = withoutWidening(flow.throughViews(weights));
      if (isHalf(half.dtype())) {
        builder.setLocation(node.location);
        const Tensor codes = builder.emit(prim::Compute{half}, half.dtype(), shape);
        product->rhs.quantization = {.codes = codes.value, .block = {0, 0}, .bits = 16};
      }
    }
    builder.append(std::move(node));
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering
