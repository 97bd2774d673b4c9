// Orthogonal polynomials, whose degrees are tensors too. All are computed in f64.
#include <utility>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/reductions.h"

namespace aotc::lowering {
namespace {

Expr chebyshevByRecurrence(char kind, const Expr& x, int degree) {
  Expr before = constant(DType::F64, 1);
  Expr last = kind == 't' ? x : x * 2;
  if (kind == 'v' || kind == 'w') last = last + (kind == 'v' ? -1 : 1);
  for (int k = 1; k < degree; ++k) before = std::exchange(last, x * 2 * last - before);
  return last;
}

/// The polynomial of kind 't', 'u', 'v' or 'w'. Unless its degree is known and low, it goes by its
/// closed form in the angle whose cosine, circular or hyperbolic, is |x|.
Expr chebyshev(char kind, const Expr& x, const Expr& degree) {
  constexpr int kHighestUnrolled = 32;
  if (degree->op == Op::Constant && degree->real >= 1 && degree->real <= kHighestUnrolled)
    return chebyshevByRecurrence(kind, x, static_cast<int>(degree->real));
  const Expr n = trunc(degree);
  const Expr a = abs(x);
  const Expr isInside = a < 1;
  const Expr angle = select(isInside, math::acos(a), math::acosh(a));
  const auto cosine = [&](const Expr& t) { return select(isInside, cos(t), math::cosh(t)); };
  const auto sineRatio = [&](const Expr& multiple, const Expr& t) {
    const auto sine = [&](const Expr& u) { return select(isInside, sin(u), math::sinh(u)); };
    return select(eq(a, 1), multiple, sine(multiple * t) / sine(t));
  };
  // Changing the sign of x exchanges the third kind and the fourth.
  const Expr isThird = kind == 'v' ? x >= 0 : x < 0;
  Expr value = select(isThird, cosine((n + 0.5) * angle) / cosine(angle * 0.5),
                      sineRatio(n * 2 + 1, angle * 0.5));
  if (kind == 't') value = cosine(n * angle);
  if (kind == 'u') value = sineRatio(n + 1, angle);
  return select((n >= 0) & (n < 0x1p63),
                select(eq(n, 0), 1, select((x < 0) & math::isOdd(n), -value, value)), 0);
}

/// The polynomial of degree k + 1 at x, from those of degrees k and k - 1.
using Recurrence = Expr (*)(const Expr& x, const Expr& k, const Expr& last, const Expr& before);

Lowering byRecurrence(Recurrence next) {
  return [=](const Call& call) {
    Builder& builder = call.builder();
    const Tensors operands = {call.tensor("x"), call.tensor("n")};
    const Tensor x = map(operands, [](const Scalars& e) { return cast(e[0], DType::F64); });
    const Tensor degree = map(operands, [](const Scalars& e) { return cast(e[1], DType::I64); });
    const Tensor last = map({degree}, [](const Scalars& n) { return cast(n[0] >= 0, DType::F64); });
    const Tensor before = map({x}, [](const Scalars&) { return constant(DType::F64, 0); });
    repeat(builder, measureGreatest(degree), [&](const Sym& k) {
      const Tensor after = map({x, degree, last, before}, [&](const Scalars& e) {
        return select(indexValue(k) < e[1], next(e[0], cast(indexValue(k), DType::F64), e[2], e[3]),
                      e[2]);
      });
      builder.write(before, last);
      builder.write(last, after);
    });
    return convert(last, floatType(resultType(operands)));
  };
}

std::string declaration(std::string_view name) {
  return fmt::format("special_{0} special_{0}.x_scalar special_{0}.n_scalar (x, n)", name);
}

}  // namespace

void addPolynomialOperators(OperatorTable& ops) {
  for (const char kind : {'t', 'u', 'v', 'w'}) {
    for (const bool shifted : {false, true}) {
      addPointwise(
          ops,
          declaration(fmt::format("{}chebyshev_polynomial_{}", shifted ? "shifted_" : "", kind)),
          Promote::ToFloat, [=](const Scalars& e) {
            const Expr x = cast(e[0], DType::F64);
            return chebyshev(kind, shifted ? x * 2 - 1 : x, cast(e[1], DType::F64));
          });
    }
  }
  ops.add(declaration("hermite_polynomial_h"),
          byRecurrence([](const Expr& x, const Expr& k, const Expr& last, const Expr& before) {
            return (x * last - k * before) * 2;
          }));
  ops.add(declaration("hermite_polynomial_he"),
          byRecurrence([](const Expr& x, const Expr& k, const Expr& last, const Expr& before) {
            return x * last - k * before;
          }));
  ops.add(declaration("laguerre_polynomial_l"),
          byRecurrence([](const Expr& x, const Expr& k, const Expr& last, const Expr& before) {
            return ((k * 2 + 1 - x) * last - k * before) / (k + 1);
          }));
  ops.add(declaration("legendre_polynomial_p"),
          byRecurrence([](const Expr& x, const Expr& k, const Expr& last, const Expr& before) {
            return ((k * 2 + 1) * x * last - k * before) / (k + 1);
          }));
}

}  // namespace aotc::lowering
