// Elementwise activation functions.
#include <numbers>

#include "lowering/ops/elementwise.h"

namespace aotc::lowering {
namespace {

Expr hardSigmoid(const Expr& x) { return clamp(x + 3, 0, 6) * (1.0 / 6); }

Expr gelu(const Expr& x, bool approximate) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Expr curve = approximate ? tanh((x + x * x * x * 0.044715) * kSqrtTwoOverPi)
                                 : erf(x * (1 / std::numbers::sqrt2));
  return x * 0.5 * (curve + 1);
}

}  // namespace

void addActivationOperators(OperatorTable& ops) {
  addUnary(ops, "relu", Promote::Common, [](const Expr& x) { return maximum(x, 0); });
  addUnary(ops, "relu6", Promote::Common, [](const Expr& x) { return clamp(x, 0, 6); });
  addUnary(ops, "sigmoid", Promote::ToFloat, [](const Expr& x) { return 1 / (exp(-x) + 1); });
  addUnary(ops, "silu", Promote::ToFloat, [](const Expr& x) { return x / (exp(-x) + 1); });
  addUnary(ops, "hardsigmoid", Promote::ToFloat, hardSigmoid);
  addUnary(ops, "hardswish", Promote::ToFloat, [](const Expr& x) { return x * hardSigmoid(x); });
  ops.add("hardtanh (self, min_val=-1, max_val=1)", [](const Call& c) {
    return pointwise({c.self()}, Promote::Common, [&](const Scalars& x) {
      return clamp(x[0], c.scalar("min_val", x[0].dtype()), c.scalar("max_val", x[0].dtype()));
    });
  });
  addPointwise(ops, "leaky_relu (self, negative_slope=0.01)", Promote::ToFloat,
               [](const Scalars& x) { return select(x[0] > 0, x[0], x[0] * x[1]); });
  ops.add("gelu (self, approximate='none')", [](const Call& c) {
    return pointwise({c.self()}, Promote::ToFloat,
                     [&](const Scalars& x) { return gelu(x[0], c.text("approximate") == "tanh"); });
  });
}

}  // namespace aotc::lowering
