#include "lowering/prims.h"

#include <algorithm>

namespace aotc::lowering {
namespace {

/// Whether the host has no kernel for it, so that it cannot be done when weights are prepared.
bool needsDevice(const Node& node) {
  using enum prim::Product::Method;
  if (const auto* product = node.getIf<prim::Product>()) {
    return product->method == Library || product->method == Tiled;
  }
  const auto* attention = node.getIf<prim::Attention>();
  return attention != nullptr && attention->query.dtype() != DType::F32;
}

}  // namespace

std::vector<int> loopDepths(const Graph& graph) {
  std::vector<int> depths;
  int depth = 0;
  for (const Node& node : graph.body.nodes) {
    if (node.is<prim::Loop>()) ++depth;
    depths.push_back(depth);
    if (node.is<prim::EndLoop>()) --depth;
  }
  return depths;
}

Shape domainOf(const Graph& graph, const Node& node) {
  if (const auto* scatter = node.getIf<prim::Scatter>()) return scatter->extents;
  if (const auto* sort = node.getIf<prim::Argsort>()) return sort->extents;
  if (const auto* product = node.getIf<prim::Product>()) return product->extents;
  if (const auto* attention = node.getIf<prim::Attention>()) return attention->extents;
  return graph[node.results.at(0)].shape;
}

bool hasEffects(const Node& node) {
  return node.is<prim::Assert, prim::Write, prim::While, prim::Foreign>() || opensRegion(node) ||
         closesRegion(node) || !node.binds.empty();
}

bool makesChecks(const Node& node) {
  bool found = false;
  forEachExpr(node, [&](const Expr& expr) { found = found || contains(expr, Op::Check); });
  return found;
}

Node computeNode(Value result, const Expr& body, int location) {
  return {.prim = prim::Compute{body}, .results = {result}, .location = location};
}

const Expr& bodyOf(const Node& node) { return node.as<prim::Compute>().body; }

Expr loadOf(const Graph& graph, Value value, Index index) {
  return load(value, graph[value].dtype, std::move(index));
}

void collectSymbols(const Sym& x, std::vector<Sym>& symbols) {
  x.visit([&](const std::shared_ptr<const ir::Atom>& atom) {
    if (atom->kind == ir::AtomKind::Variable) collectSymbols(atom->operands[0], symbols);
    if (atom->kind != ir::AtomKind::Symbol) return;
    const auto isSame = [&](const Sym& known) { return known.atom()->hash == atom->hash; };
    if (std::ranges::none_of(symbols, isSame)) symbols.push_back(Sym::of(atom));
  });
}

std::vector<Sym> symbolsOf(const Node& node) {
  std::vector<Sym> symbols;
  forEachSize(node, [&](const Sym& size) { collectSymbols(size, symbols); });
  return symbols;
}

std::vector<bool> findLeaving(const Graph& graph) {
  std::vector<bool> leaves(graph.tensors.size());
  for (const Value result : graph.body.results) leaves[result.id] = true;
  for (const ir::Update& update : graph.updates) leaves[update.contents.id] = true;
  for (const Node& node : graph.body.nodes) {
    if (!node.is<prim::EndLoop>()) continue;
    for (const Value value : node.as<prim::EndLoop>().values) leaves[value.id] = true;
  }
  return leaves;
}

std::vector<bool> findConstants(const Graph& graph) {
  std::vector<bool> constant(graph.tensors.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    constant[graph.body.parameters[i].id] = graph.inputs[i].role != ir::Role::Argument;
  }
  // What leaves the graph is written by every call.
  std::vector<bool> leaves(graph.tensors.size());
  for (const Value result : graph.body.results) leaves[result.id] = true;
  for (const ir::Update& update : graph.updates) {
    constant[update.input.id] = false;
    leaves[update.contents.id] = true;
  }
  const auto isFixed = [](const Sym& size) { return size.constant().has_value(); };
  for (const Node& node : graph.body.nodes) {
    if (hasEffects(node) || needsDevice(node) || node.results.size() != 1) continue;
    const Value result = node.results[0];
    if (leaves[result.id] || !std::ranges::all_of(graph[result].shape, isFixed)) continue;
    bool all = true;
    forEachOperand(node, [&](Value operand) { all = all && constant[operand.id]; });
    constant[result.id] = all && symbolsOf(node).empty();
  }
  return constant;
}

void hoist(Graph& graph, const std::vector<Value>& constants) {
  std::vector<bool> isWanted(graph.tensors.size());
  for (const Value tensor : constants) isWanted[tensor.id] = true;
  const auto moves = [&](const Node& node) {
    return node.results.size() == 1 && isWanted[node.results[0].id];
  };
  for (size_t i = graph.body.nodes.size(); i-- > 0;) {
    const Node& node = graph.body.nodes[i];
    if (moves(node)) forEachOperand(node, [&](Value operand) { isWanted[operand.id] = true; });
  }
  std::vector<Node> first;
  std::vector<Node> rest;
  for (Node& node : graph.body.nodes) (moves(node) ? first : rest).push_back(std::move(node));
  std::ranges::move(rest, std::back_inserter(first));
  graph.body.nodes = std::move(first);
}

}  // namespace aotc::lowering
