// Elementwise arithmetic and elementary functions.
#include <cmath>
#include <numbers>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"

namespace aotc::lowering {
namespace {

using std::numbers::pi;

/// Leaves integers as they are.
std::function<Expr(const Expr&)> rounding(Op op) {
  return [=](const Expr& x) { return isFloat(x.dtype()) ? apply(op, {x}) : x; };
}

/// `self` plus `fn` of `value` and the two other tensors. `value` has no part in the promotion.
Lowering addScaled(Promote promote, const ScalarFn& fn) {
  return [=](const Call& c) {
    const Tensors operands = {c.self(), c.tensor("tensor1"), c.tensor("tensor2")};
    return pointwise(operands, promote, [&](const Scalars& x) {
      return plus(x[0], fn({c.scalar("value", x[0].dtype()), x[1], x[2]}));
    });
  };
}

/// `fn` of `self`, `other` and `alpha`, which has no part in the promotion.
Lowering withAlpha(const ScalarFn& fn) {
  return [=](const Call& c) {
    return pointwise({c.self(), c.tensor("other")}, Promote::Common, [&](const Scalars& x) {
      return fn({x[0], x[1], c.scalar("alpha", x[0].dtype())});
    });
  };
}

void addArithmetic(OperatorTable& ops) {
  ops.add("add.Tensor add.Scalar (self, other, alpha=1)",
          withAlpha([](const Scalars& x) { return plus(x[0], times(x[1], x[2])); }));
  ops.add("sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar (self, other, alpha=1)",
          withAlpha([](const Scalars& x) { return x[0] - x[1] * x[2]; }));
  ops.add("rsub.Tensor rsub.Scalar (self, other, alpha=1)",
          withAlpha([](const Scalars& x) { return x[1] - x[0] * x[2]; }));
  addBinary(ops, "mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar", Promote::Common, times);
  ops.add(
      "addcmul (self, tensor1, tensor2, value=1)",
      addScaled(Promote::Common, [](const Scalars& x) { return times(times(x[0], x[1]), x[2]); }));
  ops.add("addcdiv (self, tensor1, tensor2, value=1)",
          addScaled(Promote::ToFloat, [](const Scalars& x) { return x[0] * x[1] / x[2]; }));
  addPointwise(ops, "lerp.Scalar lerp.Tensor (self, end, weight)", Promote::ToFloat,
               [](const Scalars& x) { return lerp(x[0], x[1], x[2]); });
  addUnary(ops, "neg negative", Promote::Common, std::negate{});
  addUnary(ops, "abs absolute", Promote::Common, ir::abs);
  ops.add("square (self)", [](const Call& c) {
    return pointwise({c.self(), c.builder().number(ir::indexValue(2))}, Promote::Common,
                     [](const Scalars& x) { return x[0] * x[0]; });
  });
  addUnary(ops, "sign sgn", Promote::Common, [](const Expr& x) {
    return x.dtype() == DType::Bool ? x : cast(x > 0, x.dtype()) - cast(x < 0, x.dtype());
  });
  addUnary(ops, "angle", Promote::ToFloat,
           [](const Expr& x) { return select(isNan(x), x, cast(signBit(x), x.dtype()) * pi); });
  addPointwise(ops, "heaviside (self, values)", Promote::Common, [](const Scalars& x) {
    return select(eq(x[0], 0), x[1], cast(x[0] > 0, x[0].dtype()));
  });
  addUnary(ops, "deg2rad", Promote::ToFloat, [](const Expr& x) { return x * (pi / 180); });
  addUnary(ops, "rad2deg", Promote::ToFloat, [](const Expr& x) { return x * (180 / pi); });
}

/// The greatest finite number of a float dtype.
double largestOf(DType dtype) {
  if (isHalf(dtype)) return dtype == DType::F16 ? 65504 : 0x1.fep127;
  return dtype == DType::F32 ? std::numeric_limits<float>::max()
                             : std::numeric_limits<double>::max();
}

void addBounds(OperatorTable& ops) {
  addBinary(ops, "maximum max.other", Promote::Common, ir::maximum);
  addBinary(ops, "minimum min.other", Promote::Common, ir::minimum);
  for (const auto& [name, op] : {std::pair{"fmax", Op::Max}, {"fmin", Op::Min}}) {
    addBinary(ops, name, Promote::Common, [op = op](const Expr& a, const Expr& b) {
      return select(isNan(a), b, select(isNan(b), a, apply(op, a, b)));
    });
  }
  addPointwise(ops, "clamp_min clamp_min.Tensor (self, min)", Promote::Common,
               [](const Scalars& x) { return maximum(x[0], x[1]); });
  addPointwise(ops, "clamp_max clamp_max.Tensor (self, max)", Promote::Common,
               [](const Scalars& x) { return minimum(x[0], x[1]); });
  ops.add("clamp clamp.Tensor clip clip.Tensor (self, min=None, max=None)", [](const Call& c) {
    Tensors operands = {c.self()};
    if (c.has("min")) operands.push_back(c.tensor("min"));
    if (c.has("max")) operands.push_back(c.tensor("max"));
    return pointwise(operands, Promote::Common, [&](const Scalars& x) {
      const Expr raised = c.has("min") ? maximum(x[0], x[1]) : x[0];
      return c.has("max") ? minimum(raised, x.back()) : raised;
    });
  });
  ops.add("nan_to_num (self, nan=None, posinf=None, neginf=None)", [](const Call& c) {
    const DType dtype = c.self().dtype;
    return pointwise({c.self()}, Promote::Common, [&](const Scalars& e) {
      const Expr& x = e[0];
      if (!isFloat(dtype)) return x;
      const auto given = [&](std::string_view name, double otherwise) {
        return c.has(name) ? c.scalar(name, x.dtype()) : constant(x.dtype(), otherwise);
      };
      const Expr bound =
          select(x > 0, given("posinf", largestOf(dtype)), given("neginf", -largestOf(dtype)));
      return select(isNan(x), given("nan", 0), select(math::isInf(x), bound, x));
    });
  });
}

/// The neighbour of `x` on the side of `target`, in their own dtype.
Expr nextAfter(const Expr& x, const Expr& target) {
  const DType bits = isHalf(x.dtype()) ? DType::I16 : bitsOf(x.dtype());
  const Expr from = widen(x);
  const Expr to = widen(target);
  const Expr own = bitcast(x, bits);
  const Expr least = (bitcast(target, bits) & identityOf(Op::Max, bits)) | 1;
  const Expr next = select(eq(from, 0), least, select(eq(from < to, from > 0), own + 1, own - 1));
  return select(eq(from, to) | isNan(to), target, select(isNan(from), x, bitcast(next, x.dtype())));
}

void addRepresentation(OperatorTable& ops) {
  addUnary(ops, "floor", Promote::Common, rounding(Op::Floor));
  addUnary(ops, "ceil", Promote::Common, rounding(Op::Ceil));
  addUnary(ops, "trunc fix", Promote::Common, rounding(Op::Trunc));
  addUnary(ops, "round", Promote::Common, rounding(Op::Round));
  addUnary(ops, "frac", Promote::Common, [](const Expr& x) { return x - trunc(x); });
  ops.add({"round.decimals (self, decimals)", "special_round (self, decimals=0)"},
          [](const Call& c) {
            const double decimals = c.real("decimals");
            const double scale = std::pow(10.0, std::abs(decimals));
            return pointwise({c.self()}, Promote::Common, [&](const Scalars& x) {
              if (!isFloat(x[0].dtype())) return x[0];
              return decimals < 0 ? round(x[0] / scale) * scale : round(x[0] * scale) / scale;
            });
          });
  addBinary(ops, "copysign.Tensor copysign.Scalar", Promote::ToFloat, ir::copySign);
  ops.add("nextafter (self, other)", [](const Call& c) {
    const Tensors operands = {c.self(), c.tensor("other")};
    const DType dtype = resultType(operands);
    return map(operands,
               [&](const Scalars& x) { return nextAfter(cast(x[0], dtype), cast(x[1], dtype)); });
  });
  ops.add("frexp.Tensor (self)", [](const Call& c) {
    return Results{
        pointwise({c.self()}, Promote::Common,
                  [](const Scalars& x) { return math::frexp(x[0]).mantissa; }),
        map({c.self()}, [](const Scalars& x) { return math::frexp(widen(x[0])).exponent; })};
  });
  ops.add("ldexp.Tensor (self, other)", [](const Call& c) {
    const DType dtype = c.traced().dtype;
    return map({c.self(), c.tensor("other")}, [&](const Scalars& e) {
      const Expr x = cast(e[0], mathType(dtype));
      const Expr n = cast(e[1], mathType(dtype));
      return cast(isFloat(e[1].dtype()) ? x * math::exp2(n) : math::ldexp(x, n), dtype);
    });
  });
}

/// x times `logarithm`, but 0 for an x of 0 unless y is NaN.
Expr timesLog(const Expr& x, const Expr& y, const Expr& logarithm) {
  return select(isNan(y), y, select(eq(x, 0), 0, x * logarithm));
}

void addExponentials(OperatorTable& ops) {
  addPointwise(ops, "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar (self, exponent)",
               Promote::Common, [](const Scalars& x) { return math::pow(x[0], x[1]); });
  ops.add("float_power.Tensor_Scalar float_power.Tensor_Tensor float_power.Scalar (self, exponent)",
          [](const Call& c) {
            return map({c.self(), c.tensor("exponent")}, [](const Scalars& x) {
              return math::pow(cast(x[0], DType::F64), cast(x[1], DType::F64));
            });
          });
  addUnary(ops, "reciprocal", Promote::ToFloat, [](const Expr& x) { return 1 / x; });
  addUnary(ops, "sqrt", Promote::ToFloat, ir::sqrt);
  addUnary(ops, "rsqrt", Promote::ToFloat, [](const Expr& x) { return 1 / sqrt(x); });
  addBinary(ops, "hypot", Promote::ToFloat, math::hypot);
  addUnary(ops, "exp", Promote::ToFloat, ir::exp);
  addUnary(ops, "exp2 special_exp2", Promote::ToFloat, math::exp2);
  addUnary(ops, "expm1 special_expm1", Promote::ToFloat, math::expm1);
  addUnary(ops, "log", Promote::ToFloat, ir::log);
  addUnary(ops, "log2", Promote::ToFloat, math::log2);
  addUnary(ops, "log10", Promote::ToFloat, math::log10);
  addUnary(ops, "log1p special_log1p", Promote::ToFloat, math::log1p);
  addUnary(ops, "erf special_erf", Promote::ToFloat, ir::erf);
  addUnary(ops, "special_expit", Promote::ToFloat, [](const Expr& x) { return 1 / (exp(-x) + 1); });
  addBinary(ops, "logaddexp", Promote::ToFloat, math::logAddExp);
  addBinary(ops, "logaddexp2", Promote::ToFloat, [](const Expr& a, const Expr& b) {
    const Expr excess = math::log1p(math::exp2(-abs(a - b))) * std::numbers::log2e;
    return select(math::isInf(a) & eq(a, b), a, maximum(a, b) + excess);
  });
  addBinary(ops,
            "xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other special_xlogy "
            "special_xlogy.self_scalar special_xlogy.other_scalar",
            Promote::ToFloat, [](const Expr& x, const Expr& y) { return timesLog(x, y, log(y)); });
  addBinary(ops, "special_xlog1py special_xlog1py.self_scalar special_xlog1py.other_scalar",
            Promote::ToFloat,
            [](const Expr& x, const Expr& y) { return timesLog(x, y, math::log1p(y)); });
  addUnary(ops, "special_entr", Promote::ToFloat,
           [](const Expr& x) { return select(x < 0, -HUGE_VAL, timesLog(-x, x, log(x))); });
  ops.add("logit special_logit (self, eps=None)", [](const Call& c) {
    return pointwise({c.self()}, Promote::ToFloat, [&](const Scalars& x) {
      Expr p = x[0];
      if (c.has("eps") && c.real("eps") >= 0) {
        const Expr low = c.scalar("eps", p.dtype());
        p = select(p < low, low, minimum(p, 1 - low));
      }
      return log(p / (1 - p));
    });
  });
}

void addTrigonometry(OperatorTable& ops) {
  addUnary(ops, "sin", Promote::ToFloat, ir::sin);
  addUnary(ops, "cos", Promote::ToFloat, ir::cos);
  addUnary(ops, "tan", Promote::ToFloat, math::tan);
  addUnary(ops, "asin arcsin", Promote::ToFloat, math::asin);
  addUnary(ops, "acos arccos", Promote::ToFloat, math::acos);
  addUnary(ops, "atan arctan", Promote::ToFloat, math::atan);
  addBinary(ops, "atan2 arctan2", Promote::ToFloat, math::atan2);
  addUnary(ops, "sinh", Promote::ToFloat, math::sinh);
  addUnary(ops, "cosh", Promote::ToFloat, math::cosh);
  addUnary(ops, "tanh", Promote::ToFloat, ir::tanh);
  addUnary(ops, "asinh arcsinh", Promote::ToFloat, math::asinh);
  addUnary(ops, "acosh arccosh", Promote::ToFloat, math::acosh);
  addUnary(ops, "atanh arctanh", Promote::ToFloat, math::atanh);
  addUnary(ops, "sinc special_sinc", Promote::ToFloat,
           [](const Expr& x) { return select(eq(x, 0), 1, math::sinPi(x) / (x * pi)); });
}

}  // namespace

void addPointwiseOperators(OperatorTable& ops) {
  addArithmetic(ops);
  addBounds(ops);
  addRepresentation(ops);
  addExponentials(ops);
  addTrigonometry(ops);
}

}  // namespace aotc::lowering
