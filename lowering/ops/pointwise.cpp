// Elementwise arithmetic, comparisons and logic.
#include <cmath>
#include <numbers>

#include "lowering/ops/elementwise.h"

namespace aotc::lowering {
namespace {

bool isBool(const Expr& x) { return x.dtype() == DType::Bool; }
Expr truth(const Expr& x) { return cast(x, DType::Bool); }
Expr plus(const Expr& a, const Expr& b) { return isBool(a) ? a | b : a + b; }
Expr times(const Expr& a, const Expr& b) { return isBool(a) ? a & b : a * b; }

/// Leaves integers as they are.
std::function<Expr(const Expr&)> rounding(Op op) {
  return [=](const Expr& x) { return isFloat(x.dtype()) ? apply(op, {x}) : x; };
}

Expr wholePower(const Expr& base, int64_t exponent) {
  if (exponent == 0) return constant(base.dtype(), 1);
  const Expr half = wholePower(base, exponent / 2);
  return exponent % 2 == 0 ? times(half, half) : times(times(half, half), base);
}

/// C's `pow`. The logarithm is taken in f64, since the exponent magnifies its error.
Expr realPower(const Expr& base, const Expr& exponent) {
  const Expr x = cast(base, DType::F64);
  const Expr y = cast(exponent, DType::F64);
  const Expr magnitude = select(eq(y, 0) | eq(abs(x), 1), 1, exp(y * log(abs(x))));
  const Expr isWhole = eq(floor(y), y);
  const Expr isOdd = isWhole & ne(floor(y * 0.5), y * 0.5);
  const Expr hasNoRoot = (x < 0) & (x > -HUGE_VAL) & ~isWhole;
  return cast(select(hasNoRoot, NAN, select(isOdd, copySign(magnitude, x), magnitude)),
              base.dtype());
}

Expr power(const Expr& base, const Expr& exponent) {
  const bool isReal = isFloat(base.dtype());
  if (exponent->op == Op::Constant) {
    const double y = isReal ? exponent->real : static_cast<double>(exponent->integer);
    if (y == 0.5) return sqrt(base);
    if (y == -0.5) return 1 / sqrt(base);
    if (!isReal && y >= 0) return wholePower(base, exponent->integer);
    if (isReal && y == std::floor(y) && y >= -2 && y <= 4) {
      const Expr whole = wholePower(base, static_cast<int64_t>(std::abs(y)));
      return y < 0 ? 1 / whole : whole;
    }
  }
  if (isReal) return realPower(base, exponent);
  if (isBool(base)) return base | ~exponent;
  Expr result = constant(base.dtype(), 1);
  Expr square = base;
  for (int bit = 0; bit < 8 * byteSize(base.dtype()); ++bit) {
    result = select(truth((exponent >> bit) & 1), result * square, result);
    square = square * square;
  }
  // A negative power is 0, except of 1 and -1, for which the bits above give the right parity.
  return select((exponent < 0) & ne(abs(base), 1), 0, result);
}

void addArithmetic(OperatorTable& ops) {
  addPointwise(ops, "add.Tensor add.Scalar (self, other, alpha=1)", Promote::Common,
               [](const Scalars& x) { return plus(x[0], times(x[1], x[2])); });
  addPointwise(ops, "sub.Tensor sub.Scalar (self, other, alpha=1)", Promote::Common,
               [](const Scalars& x) { return x[0] - x[1] * x[2]; });
  addPointwise(ops, "rsub.Tensor rsub.Scalar (self, other, alpha=1)", Promote::Common,
               [](const Scalars& x) { return x[1] - x[0] * x[2]; });
  addBinary(ops, "mul.Tensor mul.Scalar", Promote::Common, times);
  addBinary(ops, "div.Tensor div.Scalar true_divide.Tensor", Promote::ToFloat, std::divides{});
  addPointwise(ops, "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar (self, exponent)",
               Promote::Common, [](const Scalars& x) { return power(x[0], x[1]); });
  addBinary(ops, "maximum max.other", Promote::Common, ir::maximum);
  addBinary(ops, "minimum min.other", Promote::Common, ir::minimum);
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

  addUnary(ops, "neg", Promote::Common, std::negate{});
  addUnary(ops, "abs", Promote::Common, ir::abs);
  addUnary(ops, "square", Promote::Common, [](const Expr& x) { return times(x, x); });
  addUnary(ops, "sign sgn", Promote::Common, [](const Expr& x) {
    return isBool(x) ? x : cast(x > 0, x.dtype()) - cast(x < 0, x.dtype());
  });
  addUnary(ops, "floor", Promote::Common, rounding(Op::Floor));
  addUnary(ops, "ceil", Promote::Common, rounding(Op::Ceil));
  addUnary(ops, "trunc", Promote::Common, rounding(Op::Trunc));
  addUnary(ops, "round", Promote::Common, rounding(Op::Round));
}

void addFunctions(OperatorTable& ops) {
  addUnary(ops, "reciprocal", Promote::ToFloat, [](const Expr& x) { return 1 / x; });
  addUnary(ops, "sqrt", Promote::ToFloat, ir::sqrt);
  addUnary(ops, "rsqrt", Promote::ToFloat, [](const Expr& x) { return 1 / sqrt(x); });
  addUnary(ops, "exp", Promote::ToFloat, ir::exp);
  addUnary(ops, "log", Promote::ToFloat, ir::log);
  addUnary(ops, "log2", Promote::ToFloat,
           [](const Expr& x) { return log(cast(x, DType::F64)) / std::numbers::ln2; });
  addUnary(ops, "log10", Promote::ToFloat,
           [](const Expr& x) { return log(cast(x, DType::F64)) / std::numbers::ln10; });
  addUnary(ops, "tanh", Promote::ToFloat, ir::tanh);
  addUnary(ops, "erf", Promote::ToFloat, ir::erf);
  addUnary(ops, "sin", Promote::ToFloat, ir::sin);
  addUnary(ops, "cos", Promote::ToFloat, ir::cos);
}

void addLogic(OperatorTable& ops) {
  addBinary(ops, "eq.Tensor eq.Scalar", Promote::ToBool, ir::eq);
  addBinary(ops, "ne.Tensor ne.Scalar", Promote::ToBool, ir::ne);
  addBinary(ops, "lt.Tensor lt.Scalar", Promote::ToBool, std::less{});
  addBinary(ops, "le.Tensor le.Scalar", Promote::ToBool, std::less_equal{});
  addBinary(ops, "gt.Tensor gt.Scalar", Promote::ToBool, std::greater{});
  addBinary(ops, "ge.Tensor ge.Scalar", Promote::ToBool, std::greater_equal{});
  addUnary(ops, "isnan", Promote::ToBool, ir::isNan);
  addUnary(ops, "isinf", Promote::ToBool, [](const Expr& x) {
    return isFloat(x.dtype()) ? eq(abs(x), HUGE_VAL) : ir::condition(0);
  });

  for (const auto& [name, op] : {std::pair{"and", Op::And}, {"or", Op::Or}, {"xor", Op::Xor}}) {
    addBinary(
        ops,
        fmt::format("bitwise_{0}.Tensor bitwise_{0}.Scalar __{0}__.Tensor __{0}__.Scalar", name),
        Promote::Common, [op = op](const Expr& a, const Expr& b) { return apply(op, a, b); });
    addBinary(ops, fmt::format("logical_{}", name), Promote::ToBool,
              [op = op](const Expr& a, const Expr& b) { return apply(op, truth(a), truth(b)); });
  }
  addUnary(ops, "bitwise_not", Promote::Common, std::bit_not{});
  addUnary(ops, "logical_not", Promote::ToBool, [](const Expr& x) { return ~truth(x); });

  ops.add("where.self where.ScalarOther where.ScalarSelf where.Scalar (condition, self, other)",
          [](const Call& c) {
            const DType dtype = resultType({c.tensor("self"), c.tensor("other")});
            return map({c.tensor("condition"), c.tensor("self"), c.tensor("other")},
                       [&](const Scalars& x) {
                         return select(truth(x[0]), cast(x[1], dtype), cast(x[2], dtype));
                       });
          });
  ops.add("masked_fill.Scalar masked_fill.Tensor (self, mask, value)", [](const Call& c) {
    return map({c.self(), c.tensor("mask")}, [&](const Scalars& x) {
      return select(truth(x[1]), c.scalar("value", x[0].dtype()), x[0]);
    });
  });
}

}  // namespace

void addPointwiseOperators(OperatorTable& ops) {
  addArithmetic(ops);
  addFunctions(ops);
  addLogic(ops);
}

}  // namespace aotc::lowering
