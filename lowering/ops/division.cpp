// Quotients, remainders and common divisors.
#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"

namespace aotc::lowering {
namespace {

/// Takes the dividend's sign.
Expr truncatedRemainder(const Expr& a, const Expr& b) {
  return isFloat(a.dtype()) ? math::fmod(a, b) : a - a / b * b;
}

/// Whether rounding the quotient down differs from rounding it toward zero.
Expr roundsDown(const Expr& a, const Expr& b) {
  const Expr rest = truncatedRemainder(a, b);
  return ne(rest, 0) & ne(rest < 0, b < 0);
}

Expr flooredRemainder(const Expr& a, const Expr& b) {
  const Expr rest = truncatedRemainder(a, b);
  return select(roundsDown(a, b), rest + b, rest);
}

Expr truncatedQuotient(const Expr& a, const Expr& b) {
  return isFloat(a.dtype()) ? trunc(a / b) : a / b;
}

/// As Python's `//`, which is not always the floor of the rounded quotient.
Expr flooredQuotient(const Expr& a, const Expr& b) {
  const Expr correction = cast(roundsDown(a, b), a.dtype());
  if (!isFloat(a.dtype())) return a / b - correction;
  const Expr nearlyWhole = (a - math::fmod(a, b)) / b - correction;
  const Expr below = floor(nearlyWhole);
  const Expr whole = select(nearlyWhole - below > 0.5, below + 1, below);
  const Expr zero = copySign(constant(a.dtype(), 0), a / b);
  return select(eq(b, 0), a / b, select(eq(nearlyWhole, 0), zero, whole));
}

using Division = Expr (*)(const Expr&, const Expr&);

Tensor divide(const Call& call, Division fn) {
  const Tensors given = {call.self(), call.tensor("other")};
  // A remainder magnifies any difference in the divisor, so a number too is rounded to the dtype.
  const DType dtype = resultType(given);
  const bool isQuotient = fn == truncatedQuotient || fn == flooredQuotient;
  const Tensors operands = {given[0], isQuotient ? given[1] : convert(given[1], dtype)};
  return pointwise(operands, Promote::Common, [&](const Scalars& x) {
    // Eager rounds the quotient of two half-precision tensors before it truncates.
    if (fn == truncatedQuotient && isHalf(dtype) && given[1].numel() != 1) {
      return trunc(widen(cast(x[0] / x[1], dtype)));
    }
    if (isFloat(dtype)) return fn(x[0], x[1]);
    return call.builder().check(ne(x[1], 0), fn(x[0], x[1]), "integer division by zero");
  });
}

Tensor trueDivide(const Call& call) {
  return pointwise({call.self(), call.tensor("other")}, Promote::ToFloat,
                   [](const Scalars& x) { return x[0] / x[1]; });
}

/// Euclid's algorithm with the remainder nearest to zero, for up to `steps` steps. It takes whole
/// f64s below 2^52, or u64s.
Expr euclid(Expr a, Expr b, int steps) {
  constexpr int kStepsPerTest = 4;
  for (int step = 0; step < kStepsPerTest; ++step) {
    const Expr rest = isFloat(a.dtype()) ? abs(a - round(a / b) * b) : truncatedRemainder(a, b);
    a = select(eq(b, 0), a, b);
    b = select(eq(b, 0), b, minimum(rest, b - rest));
  }
  return steps <= kStepsPerTest ? a
                                : math::branch(eq(b, 0), a, euclid(a, b, steps - kStepsPerTest));
}

Tensor gcd(const Tensor& first, const Tensor& second) {
  const DType dtype = resultType({first, second});
  // In the long run each step divides by at least 1 + √2.
  const int steps = (8 * byteSize(dtype) * 4 / 5) + 3;
  const auto magnitude = [&](const Expr& x) {
    return cast(abs(cast(cast(x, dtype), DType::I64)), DType::U64);
  };
  return map({first, second}, [&](const Scalars& x) {
    const Expr a = magnitude(x[0]);
    const Expr b = magnitude(x[1]);
    // Only floats can be divided a vector at a time.
    const Expr small = cast(euclid(cast(a, DType::F64), cast(b, DType::F64), steps), DType::U64);
    if (byteSize(dtype) < 8) return cast(small, dtype);
    return cast(math::branch((a | b) < 0x1p52, small, euclid(a, b, steps)), dtype);
  });
}

}  // namespace

void addDivisionOperators(OperatorTable& ops) {
  ops.add(
      "div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar "
      "(self, other)",
      trueDivide);
  ops.add(
      "div.Tensor_mode div.Scalar_mode divide.Tensor_mode divide.Scalar_mode "
      "(self, other, rounding_mode)",
      [](const Call& c) {
        if (!c.has("rounding_mode")) return trueDivide(c);
        return divide(c, c.text("rounding_mode") == "floor" ? flooredQuotient : truncatedQuotient);
      });
  ops.add("floor_divide floor_divide.Scalar (self, other)",
          [](const Call& c) { return divide(c, flooredQuotient); });
  ops.add("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor (self, other)",
          [](const Call& c) { return divide(c, flooredRemainder); });
  ops.add("fmod.Tensor fmod.Scalar (self, other)",
          [](const Call& c) { return divide(c, truncatedRemainder); });
  ops.add("gcd (self, other)", [](const Call& c) { return gcd(c.self(), c.tensor("other")); });
  ops.add("lcm (self, other)", [](const Call& c) {
    const Tensor divisor = gcd(c.self(), c.tensor("other"));
    return pointwise({c.self(), c.tensor("other"), divisor}, Promote::Common,
                     [](const Scalars& x) { return abs(x[0] / x[2] * x[1]); });
  });
}

}  // namespace aotc::lowering
