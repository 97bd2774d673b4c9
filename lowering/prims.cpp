#include "lowering/prims.h"

#include <algorithm>

#include "lowering/cuda/prims.h"
#include "lowering/foreign/call.h"

namespace aotc::lowering {

Node marker(std::string_view op, std::vector<ir::NamedArg> args, std::vector<Sym> binds) {
  return {.op = std::string(op), .args = std::move(args), .binds = std::move(binds)};
}

bool opensRegion(const Node& node) {
  return node.op == prim::kIf || node.op == prim::kElse || node.op == prim::kLoop;
}

bool closesRegion(const Node& node) {
  return node.op == prim::kElse || node.op == prim::kEndIf || node.op == prim::kEndLoop;
}

Arg listOfValues(const std::vector<Value>& values) {
  Arg::List list;
  for (const Value value : values) list.push_back({value});
  return {list};
}

std::vector<Value> valuesOf(const Node& node) {
  std::vector<Value> values;
  if (const Arg* list = node.find("values")) {
    for (const Arg& item : list->get<Arg::List>()) values.push_back(item.get<Value>());
  }
  return values;
}

std::vector<int> loopDepths(const Graph& graph) {
  std::vector<int> depths;
  int depth = 0;
  for (const Node& node : graph.body.nodes) {
    if (node.op == prim::kLoop) ++depth;
    depths.push_back(depth);
    if (node.op == prim::kEndLoop) --depth;
  }
  return depths;
}

Shape domainOf(const Graph& graph, const Node& node) {
  const Arg* extents = node.find("extents");
  return extents != nullptr ? symsOf(*extents) : graph[node.results.at(0)].shape;
}

bool hasEffects(const Node& node) {
  return node.op == prim::kAssert || node.op == prim::kWrite || node.op == prim::kWhile ||
         node.op == prim::kForeign || opensRegion(node) || closesRegion(node) ||
         !node.binds.empty();
}

Node computeNode(Value result, const Expr& body, int location) {
  return {.op = std::string(prim::kCompute),
          .args = {{"body", {body}}},
          .results = {result},
          .location = location};
}

const Expr& bodyOf(const Node& node) { return node.arg("body").get<Expr>(); }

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
  forEachLeaf(node, [&](const Arg& arg) {
    if (const auto* number = arg.getIf<Sym>()) collectSymbols(*number, symbols);
    if (const auto* flag = arg.getIf<ir::SymBool>()) collectSymbols(flag->condition, symbols);
    if (const auto* expr = arg.getIf<Expr>()) {
      visit(*expr, [&](const Expr& x) {
        for (const Sym& index : x->indices) collectSymbols(index, symbols);
      });
    }
  });
  return symbols;
}

std::vector<bool> findLeaving(const Graph& graph) {
  std::vector<bool> leaves(graph.tensors.size());
  for (const Value result : graph.body.results) leaves[result.id] = true;
  for (const ir::Update& update : graph.updates) leaves[update.contents.id] = true;
  for (const Node& node : graph.body.nodes) {
    if (node.op != prim::kEndLoop) continue;
    for (const Value value : valuesOf(node)) leaves[value.id] = true;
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
    if (hasEffects(node) || needsGpu(node) || node.results.size() != 1) continue;
    const Value result = node.results[0];
    if (leaves[result.id] || !std::ranges::all_of(graph[result].shape, isFixed)) continue;
    bool all = true;
    forEachOperand(node, [&](Value operand) { all = all && constant[operand.id]; });
    constant[result.id] = all && symbolsOf(node).empty();
  }
  return constant;
}

std::vector<int> countUsers(const Graph& graph) {
  std::vector<int> users(graph.tensors.size());
  for (const Node& node : graph.body.nodes) {
    for (const Value operand : operandsOf(node)) ++users[operand.id];
  }
  for (const Value result : graph.body.results) ++users[result.id];
  for (const ir::Update& update : graph.updates) ++users[update.contents.id];
  return users;
}

}  // namespace aotc::lowering
