#include "lowering/foreign/complex.h"

#include <algorithm>

#include "ir/complex.h"
#include "ir/parsing.h"

namespace aotc::lowering::foreign {
namespace {

using ir::isAmong;

/// A dimension that counts from the end now has one more to count.
void skipLastDimension(Arg& dim) {
  const Sym* number = dim.getIf<Sym>();
  if (number != nullptr && number->hint() < 0) dim.content = *number - 1;
}

}  // namespace

ComplexTensors::ComplexTensors(Graph& graph) {
  for (int id = 0; id < std::ssize(graph.tensors); ++id) {
    if (!ir::isComplex(graph.tensors[id].dtype)) continue;
    graph.tensors[id] = asReal(graph.tensors[id]);
    values_.insert({id});
  }
}

bool ComplexTensors::areIn(const Node& node) const {
  const auto isComplex = [&](Value value) { return has(value); };
  return std::ranges::any_of(node.aten().args,
                             [](const ir::NamedArg& arg) { return !!complexOf(arg.value); }) ||
         (!values_.empty() && (std::ranges::any_of(node.results, isComplex) ||
                               std::ranges::any_of(operandsOf(node), isComplex)));
}

std::optional<Node> ComplexTensors::realForm(const Node& node) const {
  if (node.aten().args.empty() || !node.op().starts_with("aten.")) return std::nullopt;
  const std::string_view op = std::string_view(node.op()).substr(std::size("aten"));
  Node real = node;
  if (op == "_assert_tensor_metadata.default") return real;
  if (isAmong(op, {"view_as_real.default", "view_as_complex.default", "alias.default",
                   "detach.default", "detach_.default", "resolve_conj.default"})) {
    real.aten().op = "aten.alias.default";
    return real;
  }
  if (isAmong(op, {"clone.default", "lift_fresh_copy.default"})) {
    real.aten().op = "aten.clone.default";
    real.aten().args.resize(1);
    return real;
  }
  if (isAmong(op, {"real.default", "imag.default"})) {
    real.aten().op = "aten.select.int";
    real.aten().set("dim", {Sym(-1)});
    real.aten().set("index", {Sym(op == "imag.default" ? 1 : 0)});
    return real;
  }
  if (!isAmong(op, {"slice.Tensor", "select.int", "narrow.default", "unsqueeze.default",
                    "view.default", "reshape.default", "expand.default", "permute.default"})) {
    return std::nullopt;
  }
  for (ir::NamedArg& arg : real.aten().args) {
    if (arg.name == "dim") skipLastDimension(arg.value);
    auto* list = std::get_if<Arg::List>(&arg.value.content);
    if (list == nullptr) continue;
    if (arg.name == "dims") std::ranges::for_each(*list, skipLastDimension);
    list->push_back({Sym(arg.name == "dims" ? -1 : 2)});
  }
  return real;
}

}  // namespace aotc::lowering::foreign
