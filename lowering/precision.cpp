#include "lowering/precision.h"

#include <algorithm>
#include <cmath>

#include "lowering/epilogue.h"

namespace aotc::lowering {

std::vector<std::string> findWeightNames(const Graph& graph, const std::vector<bool>& constant,
                                         bool (*counts)(ir::Role)) {
  std::vector<std::string> names(constant.size());
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const int id = graph.body.parameters[i].id;
    if (constant[id] && counts(graph.inputs[i].role)) names[id] = graph.inputs[i].name;
  }
  for (const Node& node : graph.body.nodes) {
    if (node.results.size() != 1 || !constant[node.results[0].id]) continue;
    std::string& name = names[node.results[0].id];
    forEachOperand(node, [&](Value operand) {
      if (name.empty()) name = names[operand.id];
    });
  }
  return names;
}

OperandCaster::OperandCaster(Builder& builder)
    : builder_(builder),
      constant_(findConstants(builder.graph())),
      names_(findWeightNames(builder.graph(), constant_, [](ir::Role /*role*/) { return true; })) {}

bool OperandCaster::isConstant(const Expr& element) const {
  const std::vector<Expr> loads = findAll(element, Op::Load);
  return !loads.empty() &&
         std::ranges::all_of(loads, [&](const Expr& x) { return isConstant(x->source); });
}

std::string OperandCaster::describe(const Expr& constant) const {
  for (const Expr& load : findAll(constant, Op::Load)) {
    const std::string& name = names_.at(load->source.id);
    if (!name.empty()) return "the weight '" + name + "'";
  }
  return "a constant";
}

Expr OperandCaster::operator()(const prim::Product::Operand& operand, const Expr& element) const {
  // Each part of a merged weight has its own name.
  if (element->op == Op::If) {
    const std::vector<Expr>& parts = element->operands;
    return apply(Op::If, {parts[0], (*this)(operand, parts[1]), (*this)(operand, parts[2])});
  }
  const Expr wide = withoutWidening(element);
  const Expr narrow = cast(wide, operand.dtype);
  if (!operand.isRounded || wide.dtype() != DType::F32 || !isConstant(wide)) return narrow;
  const Expr overflows = eq(abs(cast(narrow, DType::F32)), HUGE_VAL) & (abs(wide) < HUGE_VAL);
  return builder_.check(
      ~overflows, narrow,
      fmt::format("{} has a value that overflows {}; name its module with --keep-float32",
                  describe(wide), narrow.dtype() == DType::F16 ? "float16" : "bfloat16"));
}

}  // namespace aotc::lowering
