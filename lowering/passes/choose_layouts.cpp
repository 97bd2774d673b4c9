// Layouts flow forward: a product is row-major, which makes a convolution channels-last, and a loop
// stores its result the way that it reads its largest operand.
#include <algorithm>
#include <unordered_map>

#include "lowering/foreign/call.h"
#include "lowering/indexing.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

/// The load, with each position that is looked up along just one dimension of the result taken for
/// that dimension's index. So resizing an image, or selecting its rows, keeps its layout.
Expr throughLookups(const Expr& body, const Expr& load, const Index& index) {
  ir::Rewrite changes;
  for (const Expr& lookup : findAll(body, Op::Let)) {
    Index along = index;
    std::erase_if(along, [&](const Sym& i) { return !lookup->operands[0].uses(i); });
    const std::vector<Expr> within = findAll(lookup->operands[1], Op::Load);
    if (along.size() == 1 && !load.uses(along[0]) && std::ranges::count(within, load) > 0)
      changes.variables.emplace_back(lookup->indices[0], along[0]);
  }
  return rewrite(load, changes);
}

Order inheritedOrder(const Graph& graph, const Shape& shape, const Expr& body) {
  const Index index = indexOver(shape);
  // Among loads that depend on as many dimensions, the newest tensor is the likeliest to be in a
  // layout of our choosing.
  std::optional<Expr> leader;
  std::tuple<int64_t, int64_t, int> best;
  visit(body, [&](const Expr& x) {
    if (x->op != Op::Load) return;
    const std::tuple rank{std::ranges::count_if(index, [&](const Sym& i) { return x.uses(i); }),
                          product(graph[x->source].shape).hint(), x->source.id};
    if (!leader || rank > best) leader = x, best = rank;
  });
  if (!leader) return rowMajor(shape.size());
  const Sym offset = offsetOf(graph, throughLookups(body, *leader, index));
  std::vector<Sym> steps;
  for (const Sym& variable : index) steps.emplace_back(averageStep(offset, variable));
  return orderOf(shape, steps);
}

/// `bodies` has that of each loop so far, by the id of its result.
void dropCopies(const Graph& graph, const Backend& backend, prim::Product& product,
                const std::unordered_map<int, Expr>& bodies) {
  const auto dropFrom = [&](Expr& root, Backend::Reader reader) {
    root = rewrite(root, {.replace = [&](const Expr& x) -> std::optional<Expr> {
                     const auto body = x->op == Op::Load ? bodies.find(x->source.id) : bodies.end();
                     if (body == bodies.end()) return std::nullopt;
                     const Expr source = at(body->second, graph[x->source].shape, x->indices);
                     if (!backend.acceptsOperand(graph, product, reader, x, source))
                       return std::nullopt;
                     return source;
                   }});
  };
  dropFrom(product.lhs.element, Backend::Reader::Lhs);
  dropFrom(product.rhs.element, Backend::Reader::Rhs);
  for (Expr& step : product.epilogues) dropFrom(step, Backend::Reader::Epilogue);
}

/// Attention reads its bias along the keys, and every layer may read the same one.
void orderBiases(Graph& graph) {
  const Dataflow flow(graph);
  for (const Node& node : graph.body.nodes) {
    const auto* attention = node.getIf<prim::Attention>();
    if (attention == nullptr) continue;
    const Sym key = indexOver(attention->extents)[prim::Attention::kKey];
    for (const Expr& load : findAll(attention->bias, Op::Load)) {
      ir::Tensor& bias = graph[load->source];
      const Node* producer = flow.producerOf(load->source);
      if (bias.order.empty() && producer != nullptr && producer->is<prim::Compute>() &&
          !load->indices.empty() && load->indices.back() == key) {
        bias.order = rowMajor(bias.shape.size());
      }
    }
  }
}

}  // namespace

void chooseLayouts(Graph& graph, const Backend& backend) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    ir::Tensor& input = graph[graph.body.parameters[i]];
    if (graph.inputs[i].role != ir::Role::Argument) continue;
    input.order =
        input.traced ? orderOf(input.shape, input.traced->strides) : rowMajor(input.shape.size());
  }
  for (const ir::Update& update : graph.updates) {
    ir::Tensor& input = graph[update.input];
    if (input.order.empty()) input.order = rowMajor(input.shape.size());
    graph[update.contents].order = input.order;
  }
  // What a loop carries is row-major, and its next value has to match to take its place.
  for (const Node& node : graph.body.nodes) {
    if (!node.is<prim::EndLoop>()) continue;
    for (const Value value : node.as<prim::EndLoop>().values)
      graph[value].order = rowMajor(graph[value].shape.size());
  }

  orderBiases(graph);

  std::unordered_map<int, Expr> bodies;
  for (Node& node : graph.body.nodes) {
    if (auto* product = node.getIf<prim::Product>()) dropCopies(graph, backend, *product, bodies);
    if (node.is<prim::Compute>()) bodies.emplace(node.results[0].id, bodyOf(node));
    for (const Node& fill : foreign::fillsOf(node)) {
      ir::Tensor& base = graph[fill.results[0]];
      if (base.order.empty()) base.order = inheritedOrder(graph, base.shape, bodyOf(fill));
    }
    for (const Value value : node.results) {
      ir::Tensor& result = graph[value];
      if (!result.order.empty()) continue;
      if (node.is<prim::Compute>()) {
        result.order = inheritedOrder(graph, result.shape, bodyOf(node));
      } else if (node.is<prim::Scatter>()) {
        const Expr old = loadOf(graph, node.as<prim::Scatter>().base, indexOver(result.shape));
        result.order = inheritedOrder(graph, result.shape, old);
      } else {
        result.order = rowMajor(result.shape.size());
      }
    }
  }
}

}  // namespace aotc::lowering
