// A product takes in its only reader, as one more epilogue, and moves to that reader's place. The
// nodes that it has passed stay behind, unused.
#include <map>

#include "lowering/foreign/call.h"
#include "lowering/indexing.h"
#include "lowering/origins.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"
#include "lowering/reads.h"

namespace aotc::lowering {
namespace {

/// The reader's body as an epilogue of the product, if it takes each element just once, in order.
std::optional<Expr> asEpilogue(const Graph& graph, const Node& product, const Node& reader) {
  const Value source = product.results[0];
  const std::vector<Expr> loads = findReads(graph, reader, source).loads;
  if (loads.size() != 1) return std::nullopt;
  const auto& own = product.as<prim::Product>();
  const Shape sums = sliceOf(own.extents, 0, own.rank);
  const ir::Tensor& result = graph[reader.results[0]];
  Index index = indexOver(sums);
  if (own.method == prim::Product::Method::Unselected) {
    if (result.shape != sums || loads[0]->indices != index) return std::nullopt;
  } else {
    // By now layouts are chosen, and it is the order in memory that counts.
    if (!readsInStep(graph, reader, loads[0])) return std::nullopt;
    index = unflatten(flatten(index, sums), result.shape, result.order);
  }
  const auto replace = [&](const Expr& x) {
    return x->op == Op::Load && x->source == source ? std::optional(accumulator(x.dtype()))
                                                    : std::nullopt;
  };
  return at(rewrite(bodyOf(reader), {.replace = replace}), result.shape, index);
}

}  // namespace

void fuseEpilogues(Graph& graph, const Backend& backend) {
  const Dataflow flow(graph);
  const auto zones = foreign::fusionZones(graph);
  // By position: the product that gives that node's result, or would if its backend let it.
  std::map<size_t, Node> products;
  for (Node& node : graph.body.nodes) {
    const size_t position = flow.positionOf(node);
    if (node.is<prim::Product>()) products.emplace(position, node);
    if (!isElementwise(node)) continue;
    // Of several products, the last: the others have to be stored by then anyway.
    std::map<size_t, const Node*, std::greater<>> candidates;
    for (const Value operand : operandsOf(node)) {
      const Node* producer = flow.producerOf(operand);
      if (producer == nullptr || flow.soleReaderOf(operand) != &node ||
          flow.isConstant(operand) != flow.isConstant(node.results[0])) {
        continue;
      }
      const auto found = products.find(flow.positionOf(*producer));
      if (found != products.end() && zones[found->first] == zones[position])
        candidates.emplace(found->first, &found->second);
    }
    for (const auto& [at, product] : candidates) {
      const std::optional<Expr> epilogue = asEpilogue(graph, *product, node);
      if (!epilogue) continue;
      Node fused = *product;
      fused.as<prim::Product>().epilogues.push_back(*epilogue);
      const Backend::Fit fit = backend.acceptsEpilogue(flow, fused.as<prim::Product>());
      if (fit == Backend::Fit::No) continue;
      fused.results = node.results;
      mergeOrigins(fused, originsOf(node));
      if (fit == Backend::Fit::Yes) node = fused;
      products.emplace(position, std::move(fused));
      break;
    }
  }
}

}  // namespace aotc::lowering
