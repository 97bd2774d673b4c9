// Layouts flow forward: a product is row-major, which makes a convolution channels-last, and a loop
// stores its result the way that it reads its largest operand.
#include <algorithm>
#include <unordered_map>

#include "lowering/cuda/passes.h"
#include "lowering/cuda/prims.h"
#include "lowering/foreign/call.h"
#include "lowering/indexing.h"
#include "lowering/inlining.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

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
  const Sym offset = offsetOf(graph, *leader);
  std::vector<Sym> steps;
  for (const Sym& variable : index) steps.emplace_back(averageStep(offset, variable));
  return orderOf(shape, steps);
}

/// Whether the kernel can read its left operand from there.
bool suitsGemm(const Graph& graph, const Node& gemm) {
  const Expr& lhs = gemm.arg("lhs").get<Expr>();
  if (lhs->op != Op::Load) return false;
  const Sym offset = offsetOf(graph, lhs);
  const Index index = indexOver(domainOf(graph, gemm));
  for (auto d = static_cast<size_t>(gemm.arg("rank").get<Sym>().hint()); d < index.size(); ++d) {
    if (index[d] == 0) continue;
    const std::optional<Sym> stride = strideOf(offset, index[d]);
    if (!stride || !stride->variables().empty()) return false;
    if (d + 1 == index.size() && *stride != 1) return false;
  }
  return true;
}

void dropCopies(const Graph& graph, Node& call, const std::unordered_map<int, Expr>& copies) {
  for (ir::NamedArg& arg : call.args) {
    const Expr* load = arg.value.getIf<Expr>();
    const auto copy = load == nullptr ? copies.end() : copies.find((*load)->source.id);
    if (copy == copies.end()) continue;
    const Expr direct = at(copy->second, graph[(*load)->source].shape, (*load)->indices);
    if (suitsLibrary(graph, call, arg.name, direct)) arg.value = {direct};
  }
}

}  // namespace

void chooseLayouts(Graph& graph) {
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
    if (node.op != prim::kEndLoop) continue;
    for (const Value value : valuesOf(node))
      graph[value].order = rowMajor(graph[value].shape.size());
  }

  std::unordered_map<int, Expr> copies;
  for (Node& node : graph.body.nodes) {
    if (node.op == prim::kGemm) {
      Node direct = node;
      const auto copy = copies.find(node.arg("lhs").get<Expr>()->source.id);
      inlineInto(graph, direct,
                 [&](Value) { return copy == copies.end() ? nullptr : &copy->second; });
      if (suitsGemm(graph, direct)) node = std::move(direct);
    }
    if (isLibraryCall(node)) dropCopies(graph, node, copies);
    if (node.op == prim::kCompute) copies.emplace(node.results[0].id, bodyOf(node));
    for (const Node& fill : foreign::fillsOf(node)) {
      ir::Tensor& base = graph[fill.results[0]];
      if (base.order.empty()) base.order = inheritedOrder(graph, base.shape, bodyOf(fill));
    }
    for (const Value value : node.results) {
      ir::Tensor& result = graph[value];
      if (!result.order.empty()) continue;
      if (node.op == prim::kCompute) {
        result.order = inheritedOrder(graph, result.shape, bodyOf(node));
      } else if (node.op == prim::kScatter) {
        const Expr old = loadOf(graph, node.arg("base").get<Value>(), indexOver(result.shape));
        result.order = inheritedOrder(graph, result.shape, old);
      } else {
        result.order = rowMajor(result.shape.size());
      }
    }
  }
}

}  // namespace aotc::lowering
