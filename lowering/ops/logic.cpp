// Comparisons, tests, bitwise and logical operators, and choices between tensors.
#include <cmath>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"

namespace aotc::lowering {
namespace {

Expr truth(const Expr& x) { return cast(x, DType::Bool); }

/// Declares a test of floats whose answer for any other dtype is `otherwise`.
void addFloatTest(OperatorTable& ops, std::string_view name, bool otherwise,
                  const std::function<Expr(const Expr&)>& test) {
  addUnary(ops, name, Promote::ToBool, [=](const Expr& x) {
    return isFloat(x.dtype()) ? test(x) : ir::condition(otherwise ? 1 : 0);
  });
}

void addComparisons(OperatorTable& ops) {
  const auto add = [&](std::string_view brief, std::string_view full, const auto& compare) {
    addBinary(ops, fmt::format("{0}.Tensor {0}.Scalar {1}.Tensor {1}.Scalar", brief, full),
              Promote::ToBool, compare);
  };
  addBinary(ops, "eq.Tensor eq.Scalar", Promote::ToBool, ir::eq);
  add("ne", "not_equal", ir::ne);
  add("lt", "less", std::less{});
  add("le", "less_equal", std::less_equal{});
  add("gt", "greater", std::greater{});
  add("ge", "greater_equal", std::greater_equal{});
  ops.add("isclose (self, other, rtol=1e-05, atol=1e-08, equal_nan=False)", [](const Call& c) {
    return pointwise({c.self(), c.tensor("other")}, Promote::ToBool, [&](const Scalars& x) {
      const DType real = floatType(x[0].dtype());
      const Expr error = abs(cast(x[0], real) - cast(x[1], real));
      const Expr allowed = c.scalar("atol", real) + abs(c.scalar("rtol", real) * cast(x[1], real));
      const Expr close = eq(x[0], x[1]) | (math::isFinite(error) & (error <= allowed));
      return c.flag("equal_nan") ? close | (isNan(x[0]) & isNan(x[1])) : close;
    });
  });

  addFloatTest(ops, "isnan", false, ir::isNan);
  addFloatTest(ops, "isinf", false, math::isInf);
  addFloatTest(ops, "isfinite", true, math::isFinite);
  addFloatTest(ops, "isposinf", false, [](const Expr& x) { return eq(x, HUGE_VAL); });
  addFloatTest(ops, "isneginf", false, [](const Expr& x) { return eq(x, -HUGE_VAL); });
  addUnary(ops, "isreal", Promote::ToBool, [](const Expr&) { return ir::condition(1); });
  addUnary(ops, "signbit", Promote::ToBool,
           [](const Expr& x) { return isFloat(x.dtype()) ? signBit(x) : x < 0; });
}

/// A count that is negative, or not below the width, shifts every bit out.
Expr shifted(Op op, const Expr& x, const Expr& count) {
  const int width = 8 * byteSize(x.dtype());
  const bool keepsSign = op == Op::Shr && isSigned(x.dtype());
  return select((count >= 0) & (count < width), apply(op, x, count),
                keepsSign ? x >> (width - 1) : constant(x.dtype(), 0));
}

void addBitwise(OperatorTable& ops) {
  for (const auto& [name, op] : {std::pair{"and", Op::And}, {"or", Op::Or}, {"xor", Op::Xor}}) {
    addBinary(ops,
              fmt::format("bitwise_{0}.Tensor bitwise_{0}.Scalar bitwise_{0}.Scalar_Tensor "
                          "__{0}__.Tensor __{0}__.Scalar",
                          name),
              Promote::Common, [op = op](const Expr& a, const Expr& b) { return apply(op, a, b); });
    addBinary(ops, fmt::format("logical_{}", name), Promote::ToBool,
              [op = op](const Expr& a, const Expr& b) { return apply(op, truth(a), truth(b)); });
  }
  for (const auto& [side, op] : {std::pair{"left", Op::Shl}, {"right", Op::Shr}}) {
    addBinary(ops,
              fmt::format("bitwise_{0}_shift.Tensor bitwise_{0}_shift.Tensor_Scalar "
                          "bitwise_{0}_shift.Scalar_Tensor __{1}shift__.Tensor __{1}shift__.Scalar",
                          side, side[0]),
              Promote::Common,
              [op = op](const Expr& x, const Expr& count) { return shifted(op, x, count); });
  }
  addUnary(ops, "bitwise_not", Promote::Common, std::bit_not{});
  addUnary(ops, "logical_not", Promote::ToBool, [](const Expr& x) { return ~truth(x); });
}

}  // namespace

void addLogicOperators(OperatorTable& ops) {
  addComparisons(ops);
  addBitwise(ops);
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

}  // namespace aotc::lowering
