#include "lowering/cpu/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <span>
#include <unordered_map>

#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

/// A constant of this size, once added, outweighs the error in what should have been zero. That is
/// about 1e-3 among sums of a few hundred ones.
constexpr double kSmallestFloor = 0.5;
/// The same for the square of that error, as in a variance. Norms add 1e-6, rounded to float32.
constexpr double kSmallestFloorOfSquares = 1e-6F;

/// How a value depends on the result, from least to most.
enum class Reach : uint8_t {
  None,
  /// It has the result's error, but is not zero where that is.
  Shifted,
  /// Where the result is zero, it has a product of two such errors.
  Squared,
  Whole,
  /// It is a comparison of such values by their order.
  Ordered,
  Magnified,
};

bool hasFloor(const Expr& x, Reach reach) {
  const double least = reach == Reach::Squared ? kSmallestFloorOfSquares : kSmallestFloor;
  return std::ranges::any_of(x->operands, [&](const Expr& operand) {
    return operand->op == Op::Constant && operand->real >= least;
  });
}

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
    case Op::Log: return operands.back() >= Reach::Squared ? Reach::Magnified : most;
    case Op::Mul: return std::ranges::min(operands) >= Reach::Squared ? Reach::Squared : most;
    case Op::Exp: return Reach::Shifted;
    case Op::Add:
    case Op::Max: return hasFloor(x, most) ? Reach::Shifted : most;
    default: return isFloat(x.dtype()) ? most : Reach::Magnified;
  }
}

/// Follows only exact zeros, so whatever has a shifted operand is shifted.
Reach reachOfZeros(const Expr& x, const std::vector<Reach>& operands,
                   const OperandCaster& weights) {
  if (std::ranges::count(operands, Reach::Magnified) > 0) return Reach::Magnified;
  if (std::ranges::count(operands, Reach::Shifted) > 0) return Reach::Shifted;
  const Reach reach = reachOf(x, operands);
  if (reach == Reach::None) return reach;
  const bool addsBias =
      (x->op == Op::Add || x->op == Op::Sub) &&
      std::ranges::any_of(x->operands, [&](const Expr& term) { return weights.isConstant(term); });
  // As an argmax does, for which zeros are nothing special.
  const bool ranks = (x->op == Op::Less || x->op == Op::LessEqual || x->op == Op::Equal) &&
                     std::ranges::min(operands) != Reach::None;
  return addsBias || ranks ? Reach::Shifted : reach;
}

using Reaches = std::map<Value, Reach>;
using Rule = std::function<Reach(const Expr&, const std::vector<Reach>&)>;

/// The most that any of the node's expressions has.
Reach reachOf(const Node& node, const Reaches& tensors, const Rule& rule) {
  Reach most = Reach::None;
  std::unordered_map<ir::Hash, Reach, ir::ByHash> known;
  forEachExpr(node, [&](const Expr& root) {
    visit(root, [&](const Expr& x) {
      std::vector<Reach> operands;
      for (const Expr& operand : x->operands) operands.push_back(known.at(operand.hash()));
      const auto loaded = x->op == Op::Load ? tensors.find(x->source) : tensors.end();
      known[x.hash()] = loaded != tensors.end() ? loaded->second : rule(x, operands);
    });
    most = std::max(most, known.at(root.hash()));
  });
  return most;
}

Reach mostRead(const Node& node, const Reaches& tensors) {
  Reach most = Reach::None;
  forEachOperand(node, [&](Value operand) {
    const auto found = tensors.find(operand);
    if (found != tensors.end()) most = std::max(most, found->second);
  });
  return most;
}

/// Until the next product.
bool magnifiesErrors(Value result, std::span<const Node> later) {
  const Rule rule = [](const Expr& x, const std::vector<Reach>& operands) {
    return reachOf(x, operands);
  };
  Reaches tensors = {{result, Reach::Whole}};
  for (const Node& node : later) {
    if (mostRead(node, tensors) == Reach::None || node.is<prim::Product, prim::Attention>())
      continue;
    // Any other sorts it, makes a size of it, or carries it where this cannot follow.
    if (!node.is<prim::Compute, prim::Scatter, prim::Scan>()) return true;
    const Reach reach = reachOf(node, tensors, rule);
    if (reach >= Reach::Ordered) return true;
    if (!node.is<prim::Compute>()) {
      tensors[node.results[0]] = Reach::Whole;
    } else if (reach != Reach::None) {
      tensors[node.results[0]] = reach;
    }
  }
  return false;
}

/// At this stage the only epilogue is a bias.
bool hasBias(const Node& product) { return !product.as<prim::Product>().epilogues.empty(); }

/// Through any number of products.
bool needsZeros(Value result, std::span<const Node> later, const OperandCaster& weights) {
  const Rule rule = [&](const Expr& x, const std::vector<Reach>& operands) {
    return reachOfZeros(x, operands, weights);
  };
  Reaches tensors = {{result, Reach::Whole}};
  for (const Node& node : later) {
    const Reach read = mostRead(node, tensors);
    if (read == Reach::None) continue;
    Reach reach = Reach::Shifted;
    if (read != Reach::Shifted && node.is<prim::Compute>()) {
      reach = reachOf(node, tensors, rule);
    } else if (node.is<prim::Scatter, prim::Scan>() ||
               (node.is<prim::Product>() && !hasBias(node))) {
      reach = read;
    }
    if (reach >= Reach::Ordered) return true;
    if (reach == Reach::None) continue;
    for (const Value made : node.results) tensors[made] = reach;
  }
  return false;
}

}  // namespace

bool isSensitiveToRounding(const Graph& graph, size_t position, const OperandCaster& weights) {
  const Node& node = graph.body.nodes[position];
  const auto later = std::span(graph.body.nodes).subspan(position + 1);
  return magnifiesErrors(node.results[0], later) ||
         (!hasBias(node) && needsZeros(node.results[0], later, weights));
}

}  // namespace aotc::lowering
