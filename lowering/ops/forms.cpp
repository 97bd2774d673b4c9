#include "lowering/ops/forms.h"

#include <algorithm>

#include "ir/parsing.h"

namespace aotc::lowering {
namespace {

bool takes(const Operator& op, std::string_view name) {
  return std::ranges::find(op.parameters, name, &Parameter::name) != op.parameters.end();
}

using ir::isAmong;

/// The node as a call of `op`, if their arguments agree. An in-place form's `self` may have another
/// name in the pure one.
std::optional<Form> fit(const Operator& op, Node node) {
  if (!node.aten().args.empty() && node.aten().args[0].name == "self" && !takes(op, "self") &&
      node.aten().find(op.parameters.at(0).name) == nullptr) {
    node.aten().args[0].name = op.parameters[0].name;
  }
  const bool fits =
      std::ranges::all_of(node.aten().args,
                          [&](const ir::NamedArg& arg) { return takes(op, arg.name); }) &&
      std::ranges::all_of(op.parameters, [&](const Parameter& parameter) {
        return parameter.defaultValue || node.aten().find(parameter.name) != nullptr;
      });
  if (!fits) return std::nullopt;
  node.aten().op = op.name;
  return Form{.op = &op, .node = std::move(node)};
}

/// ATen names the overloads of one operator's forms unalike, so the arguments decide among those of
/// `packet`, such as "aten.add". That called `overload` comes first.
std::optional<Form> findOverload(const std::string& packet, const std::string& overload,
                                 const Node& node) {
  if (const Operator* same = operatorTable().find(packet + "." + overload)) {
    if (std::optional<Form> form = fit(*same, node)) return form;
  }
  const auto& all = operatorTable().all();
  for (auto next = all.lower_bound(packet + "."); next != all.end(); ++next) {
    if (!next->first.starts_with(packet + ".")) break;
    if (std::optional<Form> form = fit(next->second, node)) return form;
  }
  return std::nullopt;
}

std::optional<Form> inPlaceForm(std::string packet, const std::string& overload, const Node& node) {
  // "aten.add_", but "aten.__ior__".
  constexpr std::string_view kAugmented = "aten.__i";
  packet.erase(packet.starts_with(kAugmented) ? kAugmented.size() - 1 : packet.size() - 1, 1);
  const Value* self = node.aten().args.empty() ? nullptr : node.aten().args[0].value.getIf<Value>();
  std::optional<Form> form = self != nullptr ? findOverload(packet, overload, node) : std::nullopt;
  if (!form) return std::nullopt;
  form->changesView = isAmong(packet, {"aten.t", "aten.transpose", "aten.swapdims", "aten.swapaxes",
                                       "aten.squeeze", "aten.unsqueeze", "aten.as_strided"});
  if (!form->changesView) form->targets = {*self};
  return form;
}

/// The outputs are the last arguments: one tensor for each result or, with no results, one list.
std::optional<Form> outForm(const Graph& graph, const std::string& packet, std::string overload,
                            Node node) {
  const size_t count = std::max<size_t>(node.results.size(), 1);
  Arg::Record& args = node.aten().args;
  if (args.size() <= count) return std::nullopt;
  const Node outputs{ir::AtenCall{.args = sliceOf(args, args.size() - count, args.size())}};
  args.resize(args.size() - count);
  std::vector<Value> targets;
  forEachOperand(outputs, [&](Value target) { targets.push_back(target); });
  if (node.results.empty()) node.results = targets;
  if (targets.empty() || targets.size() != node.results.size()) return std::nullopt;

  for (const std::string_view mark : {"_out", "out_", "out"}) {
    if (const size_t at = overload.find(mark); at != std::string::npos)
      overload.erase(at, mark.size());
  }
  std::optional<Form> form = findOverload(packet, overload.empty() ? "default" : overload, node);
  if (!form) return std::nullopt;
  const Arg* dtype = node.aten().find("dtype");
  if (takes(*form->op, "dtype") && (dtype == nullptr || dtype->isNone())) {
    form->node.aten().set("dtype", {graph[targets[0]].dtype});
  }
  form->targets = std::move(targets);
  return form;
}

}  // namespace

std::optional<Form> formOf(const Graph& graph, const Node& node) {
  const size_t dot = node.op().rfind('.');
  const std::string packet = node.op().substr(0, dot);
  const std::string overload = node.op().substr(dot + 1);
  if (const Operator* op = operatorTable().find(node.op())) {
    return Form{.op = op, .node = node, .changesView = packet.starts_with("aten.resize_")};
  }
  if (!packet.starts_with("aten.")) return std::nullopt;
  const bool hasOutputs =
      overload == "out" || overload.starts_with("out_") || overload.ends_with("_out") ||
      isAmong(overload, {"values", "values_stable", "dim_values", "dim_max", "dim_min",
                         "grad_input", "U", "eigvals", "eigenvalues", "sign"});
  if (hasOutputs) return outForm(graph, packet, overload, node);
  return packet.ends_with('_') ? inPlaceForm(packet, overload, node) : std::nullopt;
}

}  // namespace aotc::lowering
