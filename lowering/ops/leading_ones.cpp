#include "lowering/ops/leading_ones.h"

#include <algorithm>
#include <set>
#include <string_view>

#include "ir/parsing.h"

namespace aotc::lowering {
namespace {

constexpr std::string_view kElementwise =
    "_to_copy abs add clamp clone contiguous detach div dropout elu exp gelu hardsigmoid hardswish "
    "hardtanh leaky_relu log mish mul neg pow relu relu6 rsqrt rsub sigmoid silu softplus sqrt sub "
    "tanh to";

bool isAmong(const Node& node, std::string_view names) {
  const std::vector<std::string_view> parts = ir::split(node.op(), '.');
  if (parts.size() != 3 || parts[0] != "aten") return false;
  const std::string_view name = parts[1].substr(0, parts[1].find_last_not_of('_') + 1);
  return std::ranges::count(ir::split(names, ' '), name) > 0;
}

bool passesOn(const Graph& graph, const Node& node, const std::set<Value>& shorter) {
  if (isAmong(node, kElementwise)) return true;
  bool onlyFirst = true;
  forEachOperand(node, [&](Value operand) {
    const auto* first = node.aten().args[0].value.getIf<Value>();
    onlyFirst =
        onlyFirst && (!shorter.contains(operand) || (first != nullptr && *first == operand));
  });
  if (!onlyFirst) return false;
  if (isAmong(node, "softmax log_softmax")) return node.aten().arg("dim").get<Sym>() == -1;
  if (isAmong(node, "matmul"))
    return graph[node.aten().arg("other").get<Value>()].shape.size() == 2;
  return isAmong(node, "linear layer_norm rms_norm");
}

/// A size that is not fixed may have been read from the tensor, by its position.
bool forgets(const Node& node) {
  if (node.op() == "aten.sum.default" || node.op() == "aten.mean.default") return true;
  if (isAmong(node, "_assert_tensor_metadata")) return true;
  if (!isAmong(node, "view reshape _unsafe_view")) return false;
  const auto* sizes = node.aten().args.back().value.getIf<Arg::List>();
  return sizes != nullptr && std::ranges::all_of(*sizes, [](const Arg& size) {
           return size.get<Sym>().constant().has_value();
         });
}

void forEachSymbol(const Sym& size, const std::function<void(const std::string&)>& visitor) {
  size.visit([&](const auto& atom) {
    if (atom->kind == ir::AtomKind::Symbol) visitor(atom->name);
  });
}

bool mentions(const Node& node, const std::set<std::string>& symbols) {
  bool found = false;
  forEachSize(node, [&](const Sym& size) {
    forEachSymbol(size, [&](const std::string& name) { found = found || symbols.contains(name); });
  });
  forEachBlock(node, [&](const Block& block) {
    for (const Node& inner : block.nodes) found = found || mentions(inner, symbols);
  });
  return found;
}

}  // namespace

bool forgetsLeadingOnes(const Graph& graph, Value value) {
  // Reading a size leaves no node. A read of the first shows by its symbols, and that of the last
  // is right, but one of those between may have become any number.
  const Shape& shape = graph[value].shape;
  if (shape.empty() || shape.size() > 2) return false;
  std::set<std::string> symbols;
  forEachSymbol(shape[0], [&](const std::string& name) { symbols.insert(name); });

  std::set<Value> shorter;
  for (const Node& node : graph.body.nodes) {
    // Guards come first, wherever the model branched.
    const bool mayBeLater = !shorter.empty() || node.is<prim::Assert>();
    if (mayBeLater && mentions(node, symbols)) return false;
    bool reads = false;
    forEachOperand(node, [&](Value operand) { reads = reads || shorter.contains(operand); });
    if (reads && !forgets(node)) {
      if (!passesOn(graph, node, shorter)) return false;
      shorter.insert(node.results.begin(), node.results.end());
    }
    if (std::ranges::count(node.results, value) > 0) shorter.insert(value);
  }
  const auto isShorter = [&](Value result) { return shorter.contains(result); };
  // It is empty for a tensor of a subgraph.
  return !shorter.empty() && std::ranges::none_of(graph.body.results, isShorter);
}

}  // namespace aotc::lowering
