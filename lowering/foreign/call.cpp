#include "lowering/foreign/call.h"

#include <algorithm>

#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::lowering::foreign {
namespace {

using List = Arg::List;

Sym plain(const Sym& stride) {
  const auto dropFloor = [](const ir::Atom& atom) -> std::optional<Sym> {
    if (atom.kind != ir::AtomKind::Max) return std::nullopt;
    if (atom.operands[0] == 1) return plain(atom.operands[1]);
    return atom.operands[1] == 1 ? std::optional(plain(atom.operands[0])) : std::nullopt;
  };
  Sym total = stride.constantTerm();
  for (const ir::Term& term : stride.terms()) {
    Sym product = term.coefficient;
    for (const auto& atom : term.factors)
      product = product * dropFloor(*atom).value_or(Sym::of(atom));
    total = total + product;
  }
  return total;
}

}  // namespace

Arg tensorArg() { return {List{{std::string("tensor")}, {}}}; }

bool isTensorArg(const Arg& arg) {
  const auto* list = arg.getIf<List>();
  return list != nullptr && list->size() == 2 && (*list)[1].isNone() &&
         (*list)[0].getIf<std::string>() != nullptr && (*list)[0].get<std::string>() == "tensor";
}

std::vector<Value> writtenBy(const Node& node) {
  const size_t count = node.as<Call>().bases.size();
  return sliceOf(node.results, node.results.size() - count, node.results.size());
}

std::vector<Node> fillsOf(const Node& node) {
  std::vector<Node> fills;
  if (!node.is<Call>()) return fills;
  for (const Value written : writtenBy(node)) {
    const Expr& base = node.as<Call>().bases[fills.size()];
    fills.push_back(computeNode(written, base, node.location));
  }
  return fills;
}

std::vector<int> orderForBase(const Call& call, int base, const ir::Tensor& root) {
  const Operand& first = *std::ranges::find(call.operands, base, &Operand::base);
  const bool isWhole = first.shape == root.shape && first.window == indexOver(root.shape);
  if (call.layout == Layout::Flexible) return {};
  if (call.layout == Layout::Contiguous) return isWhole ? rowMajor(root.shape.size()) : Order{};
  if (isWhole) return orderOf(root.shape, first.strides);
  // Windows that may overlap cannot be copied apart.
  const bool isShared = std::ranges::count(call.operands, base, &Operand::base) > 1;
  return isShared && root.traced ? orderOf(root.shape, root.traced->strides) : Order{};
}

bool sameStrides(const Shape& shape, const std::vector<Sym>& a, const std::vector<Sym>& b) {
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] != 1 && plain(a[d]) != plain(b[d])) return product(shape) == 0;
  }
  return true;
}

Sym spanOf(const Shape& shape, const std::vector<Sym>& strides) {
  Sym last;
  for (size_t d = 0; d < shape.size(); ++d) last = last + (shape[d] - 1) * strides[d];
  return max(last + 1, 0);
}

std::vector<std::pair<int, int>> fusionZones(const Graph& graph) {
  std::vector<std::pair<int, int>> zones;
  int writes = 0;
  for (const int depth : loopDepths(graph)) {
    const Node& node = graph.body.nodes[zones.size()];
    zones.emplace_back(depth, writes);
    if (node.is<Call>() && !writtenBy(node).empty()) ++writes;
  }
  return zones;
}

}  // namespace aotc::lowering::foreign
