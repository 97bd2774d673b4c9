// The gradients of activation functions.
#include "lowering/ops/activations.h"

#include <cmath>
#include <numbers>

#include "lowering/ops/copies.h"
#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/gradients/operators.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::gradients {
namespace {

/// The gradient that arrives, and the forward operator's input or result, both widened.
struct Point {
  const Call& call;
  Expr gradient;
  Expr x;

  Expr scalar(std::string_view name) const { return call.scalar(name, x.dtype()); }
  Expr unless(const Expr& isFlat) const { return select(isFlat, 0, gradient); }
  Expr leaking(const Expr& slope) const { return select(x > 0, gradient, gradient * slope); }
};

/// Declares a gradient whose first parameter is the one that arrives, and whose parameter `saved`
/// is what the forward pass kept.
void addGradient(OperatorTable& ops, std::string_view declaration,
                 const std::function<Expr(const Point&)>& fn, size_t saved = 1) {
  ops.add(declaration, [=](const Call& call) {
    return pointwise({call.self(), call.tensor(call.parameters().at(saved).name)}, Promote::Common,
                     [&](const Scalars& e) { return fn({call, e[0], e[1]}); });
  });
}

Expr ofElu(const Point& p) {
  const Expr saturation = p.scalar("alpha") * p.scalar("scale");
  const Expr aboveLimit =
      p.call.flag("is_result") ? p.x + saturation : saturation * exp(p.x * p.scalar("input_scale"));
  return p.gradient * select(p.x <= 0, p.scalar("input_scale") * aboveLimit, p.scalar("scale"));
}

Expr ofGelu(const Point& p) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Expr square = p.x * p.x;
  if (p.call.text("approximate") != "tanh") {
    const Expr density = exp(square * -0.5) * (kSqrtTwoOverPi / 2);
    return p.gradient * ((erf(p.x * (1 / std::numbers::sqrt2)) + 1) * 0.5 + p.x * density);
  }
  constexpr double kCubic = 0.044715;
  const Expr curve = tanh((p.x + p.x * square * kCubic) * kSqrtTwoOverPi);
  const Expr slope = (1 - curve * curve) * (square * (3 * kCubic) + 1) * kSqrtTwoOverPi;
  return p.gradient * (curve + 1 + p.x * slope) * 0.5;
}

Expr ofLogit(const Point& p) {
  const Expr inside = p.gradient / (p.x * (1 - p.x));
  if (!p.call.has("eps") || p.call.real("eps") < 0)
    return select((p.x < 0) | (p.x > 1), NAN, inside);
  return select((p.x < p.scalar("eps")) | (p.x > 1 - p.scalar("eps")), 0, inside);
}

Tensor ofGatedLinearUnit(const Call& call) {
  const Tensor x = call.tensor("self");
  const int64_t dim = call.integer("dim");
  const Sym half = floorDiv(x.size(dim), 2);
  call.builder().require(equal(2 * half, x.size(dim)), "a size of {0} cannot be halved",
                         x.size(dim));
  const Tensors operands = {call.self(), narrow(x, dim, 0, half), narrow(x, dim, half, half)};
  const auto ofValue = [](const Scalars& e) { return e[0] * sigmoid(e[2]); };
  const auto ofGate = [&](const Scalars& e) { return ofValue(e) * e[1] * (1 - sigmoid(e[2])); };
  return cat(
      {pointwise(operands, Promote::Common, ofValue), pointwise(operands, Promote::Common, ofGate)},
      dim);
}

Results ofPrelu(const Call& call) {
  const Tensors operands = {call.self(), call.tensor("self"), call.tensor("weight")};
  return {pointwise(operands, Promote::Common,
                    [](const Scalars& e) { return select(e[1] > 0, e[0], e[0] * e[2]); }),
          pointwise(operands, Promote::Common,
                    [](const Scalars& e) { return select(e[1] > 0, 0, e[0] * e[1]); })};
}

Tensor ofRandomLeakyRelu(const Call& call) {
  const bool trains = call.flag("training");
  return pointwise({call.self(), call.tensor(trains ? "noise" : "self")}, Promote::Common,
                   [&](const Scalars& e) {
                     const Point p{call, e[0], e[1]};
                     return trains ? e[0] * e[1]
                                   : p.leaking((p.scalar("lower") + p.scalar("upper")) * 0.5);
                   });
}

void addRectifiers(OperatorTable& ops) {
  addGradient(ops, "threshold_backward (grad_output, self, threshold)",
              [](const Point& p) { return p.unless(p.x <= p.scalar("threshold")); });
  addGradient(ops, "hardtanh_backward (grad_output, self, min_val, max_val)", [](const Point& p) {
    return p.unless((p.x <= p.scalar("min_val")) | (p.x >= p.scalar("max_val")));
  });
  addGradient(ops, "leaky_relu_backward (grad_output, self, negative_slope, self_is_result)",
              [](const Point& p) {
                if (p.call.flag("self_is_result") && p.call.real("negative_slope") < 0)
                  throw Unsupported("with a negative slope, the result does not tell the gradient");
                return p.leaking(p.scalar("negative_slope"));
              });
  // These two compare with a limit that has been rounded to the tensor's dtype.
  const auto ofShrink = [](const Point& p) {
    return p.unless(abs(p.x) <= widen(p.call.scalar("lambd", p.call.self().dtype)));
  };
  addGradient(ops, "hardshrink_backward (grad_out, self, lambd)", ofShrink);
  addGradient(ops, "softshrink_backward (grad_output, self, lambd)", ofShrink);
  addGradient(ops, "hardsigmoid_backward (grad_output, self)",
              [](const Point& p) { return select(abs(p.x) < 3, p.gradient * (1.0 / 6), 0); });
  addGradient(ops, "hardswish_backward (grad_output, self)", [](const Point& p) {
    return select(p.x <= -3, 0, select(p.x < 3, p.gradient * (p.x / 3 + 0.5), p.gradient));
  });
  ops.add("_prelu_kernel_backward (grad_output, self, weight)", ofPrelu);
  ops.add(
      "rrelu_with_noise_backward (grad_output, self, noise, lower, upper, training, "
      "self_is_result)",
      ofRandomLeakyRelu);
}

void addSmooth(OperatorTable& ops) {
  addGradient(ops, "sigmoid_backward (grad_output, output)",
              [](const Point& p) { return p.gradient * (1 - p.x) * p.x; });
  addGradient(ops, "tanh_backward (grad_output, output)",
              [](const Point& p) { return p.gradient * (1 - p.x * p.x); });
  addGradient(ops, "silu_backward (grad_output, self)", [](const Point& p) {
    return p.gradient * sigmoid(p.x) * (p.x * (1 - sigmoid(p.x)) + 1);
  });
  addGradient(ops, "mish_backward (grad_output, self)", [](const Point& p) {
    const Expr gate = tanh(math::log1p(exp(p.x)));
    return p.gradient * (gate + p.x * sigmoid(p.x) * (1 - gate * gate));
  });
  addGradient(ops, "softplus_backward (grad_output, self, beta, threshold)", [](const Point& p) {
    const Expr scaled = p.x * p.scalar("beta");
    return select(scaled > p.scalar("threshold"), p.gradient, p.gradient * sigmoid(scaled));
  });
  addGradient(ops, "log_sigmoid_backward (grad_output, self, buffer)",
              [](const Point& p) { return p.gradient * sigmoid(-p.x); });
  addGradient(ops,
              "elu_backward (grad_output, alpha, scale, input_scale, is_result, self_or_result)",
              ofElu, 5);
  addGradient(ops, "gelu_backward (grad_output, self, approximate='none')", ofGelu);
  addGradient(ops, "logit_backward (grad_output, self, eps=None)", ofLogit);
  ops.add("glu_backward (grad_output, self, dim)", ofGatedLinearUnit);
}

}  // namespace

void addActivationOperators(OperatorTable& ops) {
  addRectifiers(ops);
  addSmooth(ops);
}

}  // namespace aotc::lowering::gradients
