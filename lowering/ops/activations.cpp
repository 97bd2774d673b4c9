// Elementwise activation functions.
#include "lowering/ops/activations.h"

#include <numbers>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/random.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Expr hardSigmoid(const Expr& x) { return clamp(x + 3, 0, 6) * (1.0 / 6); }

Expr elu(const Expr& x, const ir::Operand& alpha, const ir::Operand& inputScale) {
  return select(x > 0, x, math::expm1(x * inputScale) * alpha);
}

/// x·tanh(log(1 + e)) with e = exp(x), where the tanh is n/(n + 2) for n = e·(e + 2).
Expr mish(const Expr& x) {
  constexpr double kSaturated = 20;
  const Expr e = exp(minimum(x, kSaturated));
  const Expr n = e * (e + 2);
  return x * (n / (n + 2));
}

/// Declares an activation of `self` that keeps its dtype. `fn` gets the element, and then the other
/// parameters as numbers of the same widened dtype.
void addActivation(OperatorTable& ops, std::string_view declaration, const ScalarFn& fn) {
  ops.add(declaration, [=](const Call& call) {
    return pointwise({call.self()}, Promote::Common, [&](Scalars x) {
      for (size_t i = 1; i < call.parameters().size(); ++i) {
        x.push_back(call.scalar(call.parameters()[i].name, x[0].dtype()));
      }
      return fn(x);
    });
  });
}

Tensor prelu(const Tensor& x, const Tensor& slopes) {
  return pointwise({x, slopes}, Promote::Common,
                   [](const Scalars& e) { return select(e[0] > 0, e[0], e[0] * e[1]); });
}

Tensor gatedLinearUnit(const Call& call) {
  const Tensor x = call.self();
  const int64_t dim = call.integer("dim");
  const Sym half = floorDiv(x.size(dim), 2);
  call.builder().require(equal(2 * half, x.size(dim)), "a size of {0} cannot be halved",
                         x.size(dim));
  return pointwise({narrow(x, dim, 0, half), narrow(x, dim, half, half)}, Promote::ToFloat,
                   [](const Scalars& e) { return e[0] * sigmoid(e[1]); });
}

Results randomLeakyRelu(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.self();
  const double lower = call.real("lower");
  const double upper = call.real("upper");
  Tensor slopes = builder.number(constant(DType::F64, (lower + upper) / 2));
  const bool functional = call.node().results.size() == 2;
  if (call.flag("training")) {
    const RandomStream stream(builder, x.shape);
    slopes = builder.compute(x.shape, [&](const Index& i) {
      const Expr drawn = stream.uniform(i, x.dtype) * (upper - lower) + lower;
      return cast(select(widen(x(i)) <= 0, drawn, 1), x.dtype);
    });
    if (call.has("noise") && !functional) builder.write(call.tensor("noise"), slopes);
  }
  if (!functional) return prelu(x, slopes);
  return {prelu(x, slopes), call.flag("training") ? slopes : clone(call.tensor("noise"))};
}

void addRectifiers(OperatorTable& ops) {
  addUnary(ops, "relu", Promote::Common, [](const Expr& x) { return maximum(x, 0); });
  addUnary(ops, "relu6", Promote::Common, [](const Expr& x) { return clamp(x, 0, 6); });
  addActivation(ops, "hardtanh (self, min_val=-1, max_val=1)",
                [](const Scalars& x) { return clamp(x[0], x[1], x[2]); });
  addActivation(ops, "leaky_relu (self, negative_slope=0.01)",
                [](const Scalars& x) { return select(x[0] > 0, x[0], x[0] * x[1]); });
  addActivation(ops, "threshold (self, threshold, value)",
                [](const Scalars& x) { return select(x[0] <= x[1], x[2], x[0]); });
  // These two compare with a limit that has been rounded to the tensor's dtype.
  ops.add("hardshrink softshrink (self, lambd=0.5)", [](const Call& c) {
    const Expr limit = widen(c.scalar("lambd", c.self().dtype));
    const bool soft = c.node().op().starts_with("aten.soft");
    return pointwise({c.self()}, Promote::Common, [&](const Scalars& x) {
      return select(abs(x[0]) <= limit, 0, soft ? x[0] - copySign(limit, x[0]) : x[0]);
    });
  });
  ops.add("prelu (self, weight)", [](const Call& c) {
    const Tensor x = c.self();
    const Shape shape =
        x.rank() < 2 ? Shape() : with(Shape(x.rank() - 1, 1), 0, c.tensor("weight").numel());
    return prelu(x, reshape(c.tensor("weight"), shape));
  });
  ops.add("_prelu_kernel (self, weight)",
          [](const Call& c) { return prelu(c.self(), c.tensor("weight")); });
  constexpr std::string_view kSlopes =
      "lower=0.125, upper=0.3333333333333333, training=False, generator=None";
  ops.add(fmt::format("rrelu (self, {})", kSlopes), randomLeakyRelu);
  ops.add(fmt::format("rrelu_with_noise rrelu_with_noise_functional (self, noise, {})", kSlopes),
          randomLeakyRelu);
}

void addSmooth(OperatorTable& ops) {
  addUnary(ops, "sigmoid", Promote::ToFloat, sigmoid);
  addUnary(ops, "silu", Promote::ToFloat, [](const Expr& x) { return x / (exp(-x) + 1); });
  addUnary(ops, "mish", Promote::ToFloat, mish);
  addUnary(ops, "hardsigmoid", Promote::ToFloat, hardSigmoid);
  addUnary(ops, "hardswish", Promote::ToFloat, [](const Expr& x) { return x * hardSigmoid(x); });
  addUnary(ops, "selu", Promote::ToFloat,
           [](const Expr& x) { return elu(x, 1.6732632423543772, 1) * 1.0507009873554805; });
  addActivation(ops, "elu (self, alpha=1, scale=1, input_scale=1)",
                [](const Scalars& x) { return elu(x[0], x[1], x[3]) * x[2]; });
  addActivation(ops, "celu (self, alpha=1.0)",
                [](const Scalars& x) { return elu(x[0], x[1], 1 / x[1]); });
  addActivation(ops, "softplus (self, beta=1, threshold=20)", [](const Scalars& x) {
    return select(x[0] * x[1] > x[2], x[0], math::log1p(exp(x[0] * x[1])) / x[1]);
  });
  ops.add("log_sigmoid log_sigmoid_forward (self)", [](const Call& c) -> Results {
    const Tensor result =
        pointwise({c.self()}, Promote::ToFloat, [](const Scalars& x) { return logSigmoid(x[0]); });
    if (c.node().results.size() == 1) return result;
    return {result, pointwise({c.self()}, Promote::ToFloat,
                              [](const Scalars& x) { return exp(-abs(x[0])); })};
  });
  ops.add("gelu (self, approximate='none')", [](const Call& c) {
    return pointwise({c.self()}, Promote::ToFloat,
                     [&](const Scalars& x) { return gelu(x[0], c.text("approximate") == "tanh"); });
  });
  ops.add("glu (self, dim=-1)", gatedLinearUnit);
}

}  // namespace

Expr sigmoid(const Expr& x) { return 1 / (exp(-x) + 1); }

Expr logSigmoid(const Expr& x) { return minimum(x, 0) - math::log1p(exp(-abs(x))); }

Expr gelu(const Expr& x, bool approximate) {
  constexpr double kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (!approximate) return x * 0.5 * (erf(x * (1 / std::numbers::sqrt2)) + 1);
  // Half of 1 + tanh(u) is the sigmoid of 2u.
  return x / (exp(x * (x * x * (-2 * 0.044715 * kSqrtTwoOverPi) - 2 * kSqrtTwoOverPi)) + 1);
}

void addActivationOperators(OperatorTable& ops) {
  addRectifiers(ops);
  addSmooth(ops);
}

}  // namespace aotc::lowering
