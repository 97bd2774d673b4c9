#include "lowering/cpu/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <unordered_map>

#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

/// A constant of this size, once added, outweighs the error in what should have been zero.
constexpr double kSmallestFloor = 1e-6;

/// How a value depends on the result, from least to most.
enum class Reach : uint8_t {
  None,
  /// It has the result's error, but is not zero where that is.
  Shifted,
  Whole,
  /// It is a comparison of such values by their order.
  Ordered,
  Magnified,
};

bool isFloor(const Expr& x) { return x->op == Op::Constant && x->real >= kSmallestFloor; }

bool isInfinity(const Expr& x) { return x->op == Op::Constant && std::isinf(x->real); }

Reach reachOf(const Expr& x, const std::vector<Reach>& operands) {
  const Reach most = operands.empty() ? Reach::None : std::ranges::max(operands);
  if (most == Reach::None || most == Reach::Magnified) return most;
  if ((x->op == Op::Select || x->op == Op::If) && operands[0] == Reach::Ordered) {
    const Reach pieces = std::max(operands[1], operands[2]);
    return pieces == Reach::None ? Reach::Magnified : pieces;
  }
  if (most == Reach::Ordered) return x.dtype() == DType::Bool ? most : Reach::Magnified;
  switch (x->op) {
    case Op::Less:
    case Op::LessEqual:
      return std::ranges::any_of(x->operands, isInfinity) ? Reach::None : Reach::Ordered;
    case Op::Equal: {
      const bool asksIfFinite =
          x->operands[0] == x->operands[1] || std::ranges::any_of(x->operands, isInfinity);
      return asksIfFinite ? Reach::None : Reach::Magnified;
    }
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::Round: return Reach::Magnified;
    case Op::Div:
    case Op::Sqrt:
    case Op::Log: return operands.back() == Reach::Whole ? Reach::Magnified : most;
    case Op::Exp: return Reach::Shifted;
    case Op::Add:
    case Op::Max: return std::ranges::any_of(x->operands, isFloor) ? Reach::Shifted : most;
    default: return isFloat(x.dtype()) ? most : Reach::Magnified;
  }
}

Reach reachOf(const Expr& root, const std::map<Value, Reach>& tensors) {
  std::unordered_map<ir::Hash, Reach, ir::ByHash> known;
  visit(root, [&](const Expr& x) {
    std::vector<Reach> operands;
    for (const Expr& operand : x->operands) operands.push_back(known.at(operand.hash()));
    const auto loaded = x->op == Op::Load ? tensors.find(x->source) : tensors.end();
    known[x.hash()] = loaded != tensors.end() ? loaded->second : reachOf(x, operands);
  });
  return known.at(root.hash());
}

}  // namespace

bool isSensitiveToRounding(const Graph& graph, size_t position) {
  std::map<Value, Reach> tensors = {{graph.body.nodes[position].results[0], Reach::Whole}};
  for (const Node& node : std::span(graph.body.nodes).subspan(position + 1)) {
    bool reads = false;
    forEachOperand(node, [&](Value operand) { reads = reads || tensors.contains(operand); });
    if (!reads || node.is<prim::Product, prim::Attention>()) continue;
    // Any other sorts it, makes a size of it, or carries it where this cannot follow.
    if (!node.is<prim::Compute, prim::Scatter, prim::Scan>()) return true;
    Reach reach = node.is<prim::Compute>() ? Reach::None : Reach::Whole;
    forEachExpr(node, [&](const Expr& body) { reach = std::max(reach, reachOf(body, tensors)); });
    if (reach >= Reach::Ordered) return true;
    if (reach != Reach::None) tensors[node.results[0]] = reach;
  }
  return false;
}

}  // namespace aotc::lowering
