#include "lowering/foreign/call.h"

#include <algorithm>

#include "lowering/indexing.h"
#include "lowering/prims.h"

namespace aotc::lowering::foreign {
namespace {

using List = Arg::List;

int integerOf(const Arg& arg) { return static_cast<int>(arg.get<Sym>().constant().value()); }

List encode(const View& view) {
  return {{view.dtype}, listOf(view.shape), listOf(view.strides), {view.isComplex}};
}

View viewOf(const List& fields) {
  return {fields[0].get<DType>(), symsOf(fields[1]), symsOf(fields[2]), fields[3].get<bool>()};
}

/// A window is a list of expressions, since only those carry the extents of their variables.
Arg placeOf(const Operand& operand) {
  if (operand.elements) return {*operand.elements};
  if (operand.storage != Value{}) return {operand.storage};
  List window;
  for (const Sym& index : operand.window) window.push_back({indexValue(index)});
  return {std::move(window)};
}

Operand operandOf(const List& fields) {
  Operand operand{viewOf(fields)};
  operand.isWritten = fields[4].get<bool>();
  if (const auto* elements = fields[5].getIf<Expr>()) operand.elements = *elements;
  if (const auto* storage = fields[5].getIf<Value>()) operand.storage = *storage;
  if (const auto* window = fields[5].getIf<List>()) {
    for (const Arg& item : *window) {
      const Expr& index = item.get<Expr>();
      operand.window.push_back(index->op == Op::Constant ? index->integer : index->indices.at(0));
    }
  }
  operand.base = integerOf(fields[6]);
  operand.offset = fields[7].get<Sym>();
  return operand;
}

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

Call callOf(const Node& node) {
  Call call{.schema = node.arg("schema").get<std::string>(),
            .layout = static_cast<Layout>(integerOf(node.arg("layout"))),
            .checksStrides = node.arg("checks_strides").get<bool>(),
            .arguments = node.arg("arguments").get<List>()};
  for (const Arg& item : node.arg("operands").get<List>()) {
    call.operands.push_back(operandOf(item.get<List>()));
  }
  for (const Arg& item : node.arg("bases").get<List>()) call.bases.push_back(item.get<Expr>());
  for (const Arg& item : node.arg("results").get<List>()) {
    const auto& fields = item.get<List>();
    Result& result = call.results.emplace_back(Result{viewOf(fields)});
    result.kind = static_cast<Result::Kind>(integerOf(fields[4]));
    if (!fields[5].isNone()) result.symbol = fields[5].get<Sym>();
  }
  return call;
}

void setCall(Node& node, const Call& call) {
  List operands;
  for (const Operand& operand : call.operands) {
    operands.push_back({concat<Arg>(
        encode(operand),
        {{operand.isWritten}, placeOf(operand), {Sym(operand.base)}, {operand.offset}})});
  }
  List bases;
  for (const Expr& base : call.bases) bases.push_back({base});
  List results;
  for (const Result& result : call.results) {
    results.push_back({concat<Arg>(encode(result), {{Sym(static_cast<int>(result.kind))},
                                                    result.symbol ? Arg{*result.symbol} : Arg{}})});
  }
  node.op = prim::kForeign;
  node.args = {{"schema", {call.schema}},
               {"layout", {Sym(static_cast<int>(call.layout))}},
               {"checks_strides", {call.checksStrides}},
               {"arguments", {call.arguments}},
               {"operands", {std::move(operands)}},
               {"bases", {std::move(bases)}},
               {"results", {std::move(results)}}};
}

std::vector<Value> writtenBy(const Node& node) {
  const size_t count = node.arg("bases").get<List>().size();
  return sliceOf(node.results, node.results.size() - count, node.results.size());
}

std::vector<Node> fillsOf(const Node& node) {
  std::vector<Node> fills;
  if (node.op != prim::kForeign) return fills;
  for (const Value written : writtenBy(node)) {
    const Expr& base = node.arg("bases").get<List>()[fills.size()].get<Expr>();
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
    if (node.op == prim::kForeign && !writtenBy(node).empty()) ++writes;
  }
  return zones;
}

}  // namespace aotc::lowering::foreign
