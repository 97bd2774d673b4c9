// Special functions. All are computed in f64, whatever the operands, though a few only to the
// precision of a narrower result.
#include <cmath>
#include <numbers>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/fitted.h"

namespace aotc::lowering {
namespace {

using math::branch;
using math::isInf;
using math::isOdd;
using math::isWhole;
using std::numbers::pi;
using std::numbers::sqrt2;

/// The Bernoulli numbers B2, B4, ...
constexpr std::array kBernoulli = {1.0 / 6,       -1.0 / 30,      1.0 / 42, -1.0 / 30,
                                   5.0 / 66,      -691.0 / 2730,  7.0 / 6,  -3617.0 / 510,
                                   43867.0 / 798, -174611.0 / 330};
/// From here on, the asymptotic series in those numbers reach the precision of an f64.
constexpr int kAsymptotic = 10;

/// Whether an operand has been widened, so that the result will be rounded to an f32 or less.
bool isWidened(const Expr& x) { return x->op == Op::Cast && isFloat(x->operands[0].dtype()); }

/// By Clenshaw's recurrence. If `isRough`, it leaves out the terms that an f32 would not show.
template <size_t Count>
Expr evaluate(const fitted::Series<Count>& series, const Expr& x, bool isRough = false) {
  size_t last = Count - 1;
  while (isRough && last > 1 && std::abs(series.terms[last]) < std::abs(series.terms[0]) * 0x1p-28)
    --last;
  const Expr t = (x - (series.low + series.high) / 2) * (2 / (series.high - series.low));
  Expr next = constant(DType::F64, series.terms[last]);
  Expr after = constant(DType::F64, 0);
  for (size_t k = last - 1; k > 0; --k) {
    after = std::exchange(next, (t + t) * next + (series.terms[k] - after));
  }
  return t * next + (series.terms[0] - after);
}

// The error function's relatives.

/// erfcx(|x|).
Expr scaledTail(const Expr& x) {
  return evaluate(fitted::kErfcx, 1 - 4 / (abs(x) + 4), isWidened(x)) * 0.5 / (abs(x) + 0.5);
}

/// exp(-x²). An f32 will do for a widened `x`, given what its square loses there.
Expr gaussian(const Expr& x) {
  if (!isWidened(x)) return exp(-(x * x));
  const Expr square = minimum(x * x, 200);
  const Expr rounded = cast(square, DType::F32);
  return cast(exp(-rounded), DType::F64) * (cast(rounded, DType::F64) - square + 1);
}

Expr erfc(const Expr& x) {
  const Expr tail = gaussian(x) * scaledTail(x);
  return select(x < 0, 2 - tail, tail);
}

Expr erfcx(const Expr& x) { return select(x < 0, exp(x * x) * 2 - scaledTail(x), scaledTail(x)); }

Expr logNdtr(const Expr& x) {
  const Expr t = x / sqrt2;
  const Expr half = scaledTail(t) * 0.5;
  return select(x < 0, log(half) - t * t, math::log1p(-(exp(-(t * t)) * half)));
}

/// `w` is -log(1 - x²), which the caller can compute better.
Expr inverseErf(const Expr& x, const Expr& w, bool isRough) {
  const Expr far = select(eq(w, HUGE_VAL), w, evaluate(fitted::kErfinvFar, log(w)) * sqrt(w));
  return x * branch(w < fitted::kErfinvNear.high, evaluate(fitted::kErfinvNear, w, isRough), far);
}

Expr erfinv(const Expr& x) {
  const Expr rest = cast((1 - x) * (1 + x), isWidened(x) ? DType::F32 : DType::F64);
  return inverseErf(x, cast(-log(rest), DType::F64), isWidened(x));
}

Expr ndtri(const Expr& p) {
  return inverseErf(p * 2 - 1, -log(p * 4 * (1 - p)), isWidened(p)) * sqrt2;
}

// The gamma function's relatives.

/// The sum over k from 1 of B(2k) / (divisor(k) x^(2k - 2)).
Expr bernoulliSeries(const Expr& x, double (*divisor)(double)) {
  std::vector<double> terms;
  for (const double number : kBernoulli) {
    terms.push_back(number / divisor(static_cast<double>(terms.size()) + 1));
  }
  return polynomial(1 / (x * x), terms);
}

/// What lgamma(x) has beyond (x - 1/2) log(x) - x + log(2π)/2.
Expr stirlingRest(const Expr& x) {
  return bernoulliSeries(x, [](double k) { return 2 * k * (2 * k - 1); }) / x;
}

Expr lgamma(const Expr& x) {
  const Expr positive = select(x < 0, 1 - x, x);
  const Expr isSmall = positive < kAsymptotic;
  Expr rising = positive;
  for (int k = 1; k < kAsymptotic; ++k) rising = rising * (positive + k);
  const Expr z = select(isSmall, positive + kAsymptotic, positive);
  constexpr double kHalfLogTwoPi = 0.9189385332046728;
  const Expr stirling = (z - 0.5) * (log(z) - 1) + (kHalfLogTwoPi - 0.5) + stirlingRest(z);
  const Expr direct = select(isSmall, stirling - log(abs(rising)), stirling);
  const Expr reflection = branch(x < 0, -log(abs(math::sinPi(x)) / pi), x);
  const Expr result = select(x < 0, reflection - direct, direct);
  const Expr isPole = isInf(x) | ((x <= 0) & isWhole(x));
  return select(isPole, HUGE_VAL, select(eq(x, 1) | eq(x, 2), 0, result));
}

Expr digamma(const Expr& x) {
  const Expr positive = select(x < 0, 1 - x, x);
  Expr steps = 1 / positive;
  for (int k = 1; k < kAsymptotic; ++k) steps = steps + 1 / (positive + k);
  const Expr z = positive + kAsymptotic;
  const Expr direct =
      log(z) - 0.5 / z - bernoulliSeries(z, [](double k) { return 2 * k; }) / (z * z) - steps;
  const Expr reflected = select(isWhole(x), NAN, direct - math::cosPi(x) / math::sinPi(x) * pi);
  return select(x < 0, reflected, direct);
}

/// Hurwitz's, for a positive `q`, by the Euler-Maclaurin formula.
Expr positiveZeta(const Expr& s, const Expr& q) {
  const auto term = [&](const Expr& base) { return select(eq(base, 1), 1, exp(-s * log(base))); };
  const Expr head = reduce(Op::Add, {kAsymptotic}, [&](const Index& k) {
    return term(q + cast(indexValue(k[0]), DType::F64));
  });
  const Expr z = q + kAsymptotic;
  Expr tail = z / (s - 1) + 0.5;
  Expr factor = s / (z * 2);
  double order = 2;
  for (const double number : kBernoulli) {
    tail = tail + factor * number;
    factor = factor * (s + (order - 1)) * (s + order) / (z * z * ((order + 1) * (order + 2)));
    order += 2;
  }
  return select(eq(term(z), 0), head, head + tail * term(z));
}

Expr zeta(const Expr& s, const Expr& q) {
  // The terms with a negative base are a difference of two other such sums.
  const Expr fraction = q - floor(q);
  const Expr negatives = positiveZeta(s, 1 - fraction) - positiveZeta(s, 1 - q);
  const Expr positives = positiveZeta(s, select(q > 0, q, fraction));
  const Expr both = select(isWhole(s), positives + select(isOdd(s), -negatives, negatives), NAN);
  const Expr result = select(q <= 0, select(isWhole(q), HUGE_VAL, both), positives);
  return select(eq(s, 1), HUGE_VAL, select(s < 1, NAN, result));
}

Expr polygamma(int64_t n, const Expr& x) {
  if (n < 0) throw Unsupported("the order is negative");
  if (n == 0) return digamma(x);
  double scale = 1;
  for (int64_t k = 2; k <= n && std::isfinite(scale); ++k) scale *= -static_cast<double>(k);
  // Eager has no value at one of the infinities.
  return select(eq(x, n == 1 ? -HUGE_VAL : HUGE_VAL), NAN,
                zeta(constant(DType::F64, static_cast<double>(n) + 1), x) * scale);
}

/// exp(u) - 1 - u.
Expr expExcess(const Expr& u) {
  constexpr std::array kTaylor = {1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720};
  return select(abs(u) < 0.003, u * u * polynomial(u, kTaylor), math::expm1(u) - u);
}

/// The regularized incomplete gamma function on the far side of `x` from `a`: the upper one if `x`
/// is the greater. With t = x exp(±u) it is an integral over u > 0 of a function that only falls,
/// which the trapezoid rule takes well once u = width log(1 + exp(v - exp(-v))).
Expr gammaTail(const Expr& a, const Expr& x, const Expr& isUpper) {
  constexpr int kNodes = 240;
  constexpr double kStep = 0.2;
  const Expr width = 1 / (abs(x - a) + sqrt(maximum(x, a)));
  const Expr sum = reduce(Op::Add, {kNodes}, [&](const Index& k) {
    const Expr v = cast(indexValue(k[0]), DType::F64) * kStep - 3.8;
    const Expr w = exp(v - exp(-v));
    const Expr u = math::log1p(w) * select(isUpper, width, -width);
    return exp((a - x) * u - x * expExcess(u)) * (w / (w + 1) * (exp(-v) + 1));
  });
  // For a large `a` the plain form cancels, so the leading terms of lgamma are taken out by hand.
  const Expr large =
      log(a / (2 * pi)) * 0.5 - a * expExcess(math::log1p((x - a) / a)) - stirlingRest(a);
  return exp(select(a < kAsymptotic, a * log(x) - x - lgamma(a), large)) * sum * width * kStep;
}

/// The lower function by its power series, as one fraction of so many terms.
Expr gammaSeries(const Expr& a, const Expr& x, int terms) {
  Expr top = constant(DType::F64, 1);
  Expr bottom = top;
  for (int k = terms; k > 0; --k) {
    bottom = bottom * (a + k);
    top = top * x + bottom;
  }
  return top / bottom;
}

/// Legendre's continued fraction for the upper function, likewise.
Expr gammaFraction(const Expr& a, const Expr& x, int terms) {
  Expr top = x - a + (2 * terms + 1);
  Expr bottom = constant(DType::F64, 1);
  for (int k = terms; k > 0; --k) {
    bottom = std::exchange(top, (x - a + (2 * k - 1)) * top + (a - k) * k * bottom);
  }
  return a * bottom / top;
}

Expr incompleteGamma(const Expr& a, const Expr& x, bool upper) {
  // For moderate arguments these two converge in so many terms, and do not overflow.
  constexpr int kTerms = 60;
  const Expr isModerate = (a >= 0.5) & (a <= 20) & (x <= 1000);
  const Expr isUpper = select(isModerate, x >= a + 1, (x >= a) & (x >= 1));
  // Beyond the cap the series serves only an `x` below 1, whose result is 0.
  const Expr sum =
      branch(isUpper, gammaFraction(a, x, kTerms), gammaSeries(minimum(a, 1e4), x, kTerms));
  const Expr part = branch(isModerate | (x < 1), exp(a * log(x) - x - lgamma(a + 1)) * sum,
                           gammaTail(a, x, isUpper));
  const Expr result = select(upper ? isUpper : ~isUpper, part, 1 - part);
  const Expr isAll = eq(a, 0) | eq(x, HUGE_VAL);
  const Expr isNone = eq(x, 0) | eq(a, HUGE_VAL);
  const Expr limit = cast(upper ? isNone : isAll, DType::F64);
  return select((a < 0) | (x < 0) | (isAll & isNone), NAN, select(isAll | isNone, limit, result));
}

// Bessel functions of order 0 or 1.

/// exp(-|x|) I(x).
Expr scaledBesselI(int order, const Expr& x) {
  const Expr a = abs(x);
  const auto fit = [&](const auto& series, const Expr& t) {
    return evaluate(series, t, isWidened(x));
  };
  const Expr near = order == 0 ? fit(fitted::kI0Near, a) : fit(fitted::kI1Near, a) * a;
  const Expr far = order == 0 ? fit(fitted::kI0Far, 8 / a) : fit(fitted::kI1Far, 8 / a);
  const Expr result = branch(a <= 8, near, far / sqrt(a));
  return order == 0 ? result : select(x < 0, -result, result);
}

Expr besselI(int order, const Expr& x) { return exp(abs(x)) * scaledBesselI(order, x); }

/// K(x), or exp(x) K(x).
Expr besselK(int order, const Expr& x, bool scaled) {
  const Expr singular = log(x) * besselI(order, x);
  const Expr near = order == 0 ? evaluate(fitted::kK0Near, x * x) - singular
                               : evaluate(fitted::kK1Near, x * x) / x + singular;
  const Expr far =
      (order == 0 ? evaluate(fitted::kK0Far, 2 / x) : evaluate(fitted::kK1Far, 2 / x)) / sqrt(x);
  return select(eq(x, 0), HUGE_VAL,
                scaled ? select(x <= 2, near * exp(x), far) : select(x <= 2, near, far * exp(-x)));
}

/// J(x) and Y(x), for an `x` that is not negative.
std::pair<Expr, Expr> besselWaves(int order, const Expr& x) {
  const bool first = order == 1;
  const Expr j = first ? evaluate(fitted::kJ1Near, x * x) * x : evaluate(fitted::kJ0Near, x * x);
  const Expr y = (first ? evaluate(fitted::kY1Near, x * x) / x : evaluate(fitted::kY0Near, x * x)) +
                 log(x) * j * (2 / pi);
  const Expr p = first ? evaluate(fitted::kP1, 8 / x) : evaluate(fitted::kP0, 8 / x);
  const Expr q = first ? evaluate(fitted::kQ1, 8 / x) : evaluate(fitted::kQ0, 8 / x);
  // √2 times the cosine and sine of x - (2 order + 1) π/4.
  const Expr cosine = first ? sin(x) - cos(x) : sin(x) + cos(x);
  const Expr sine = first ? -(sin(x) + cos(x)) : sin(x) - cos(x);
  const Expr scale = 1 / sqrt(x * pi);
  return {select(x <= 8, j, (p * cosine - q * sine) * scale),
          select(eq(x, 0), -HUGE_VAL, select(x <= 8, y, (p * sine + q * cosine) * scale))};
}

Expr airyAi(const Expr& x) {
  const Expr phase = abs(x) * sqrt(abs(x)) * (2.0 / 3);
  const Expr t = 2 / phase;
  const Expr wave =
      evaluate(fitted::kAiryCos, t) * cos(phase) + evaluate(fitted::kAirySin, t) * sin(phase);
  const Expr far =
      select(x > 0, evaluate(fitted::kAiryDecay, t) * exp(-phase), wave) / sqrt(sqrt(abs(x)));
  return select(isInf(x), NAN,
                select(abs(x) < fitted::kAiryNear.high, evaluate(fitted::kAiryNear, x), far));
}

using Unary = std::function<Expr(const Expr&)>;

Tensor applyWide(const Tensor& x, const Unary& fn) {
  return pointwise({x}, Promote::ToFloat,
                   [&](const Scalars& e) { return fn(cast(e[0], DType::F64)); });
}

void addWide(OperatorTable& ops, std::string_view declaration, const Unary& fn) {
  ops.add(declaration, [=](const Call& c) { return applyWide(c.self(), fn); });
}

void addWide(OperatorTable& ops, std::string_view declaration,
             const std::function<Expr(const Expr&, const Expr&)>& fn) {
  addPointwise(ops, declaration, Promote::ToFloat, [=](const Scalars& x) {
    return fn(cast(x[0], DType::F64), cast(x[1], DType::F64));
  });
}

void addBessel(OperatorTable& ops, int n) {
  const auto add = [&](std::string_view pattern, const Unary& fn) {
    addWide(ops, fmt::format(fmt::runtime(pattern), n), fn);
  };
  add("special_i{0} special_modified_bessel_i{0} (self)",
      [=](const Expr& x) { return besselI(n, x); });
  add("special_i{}e (self)", [=](const Expr& x) { return scaledBesselI(n, x); });
  add("special_modified_bessel_k{} (self)", [=](const Expr& x) { return besselK(n, x, false); });
  add("special_scaled_modified_bessel_k{} (x)", [=](const Expr& x) { return besselK(n, x, true); });
  add("special_bessel_j{} (self)", [=](const Expr& x) {
    const Expr j = besselWaves(n, abs(x)).first;
    return n == 0 ? j : select(signBit(x), -j, j);
  });
  add("special_bessel_y{} (self)", [=](const Expr& x) { return besselWaves(n, x).second; });
}

}  // namespace

void addSpecialOperators(OperatorTable& ops) {
  addWide(ops, "erfc special_erfc (self)", erfc);
  addWide(ops, "special_erfcx (self)", erfcx);
  addWide(ops, "erfinv special_erfinv (self)", erfinv);
  addWide(ops, "special_ndtr (self)", [](const Expr& x) { return erfc(-x / sqrt2) * 0.5; });
  addWide(ops, "special_log_ndtr (self)", logNdtr);
  addWide(ops, "special_ndtri (self)", ndtri);

  addWide(ops, "lgamma special_gammaln (self)", lgamma);
  addWide(ops, "digamma special_digamma special_psi (self)", digamma);
  ops.add("polygamma special_polygamma (n, self)", [](const Call& c) {
    return applyWide(c.tensor("self"), [&](const Expr& x) { return polygamma(c.integer("n"), x); });
  });
  ops.add("mvlgamma special_multigammaln (self, p)", [](const Call& c) {
    const int64_t p = c.integer("p");
    return applyWide(c.self(), [&](const Expr& x) {
      const Expr sum = reduce(Op::Add, {p}, [&](const Index& k) {
        return lgamma(x - cast(indexValue(k[0]), DType::F64) * 0.5);
      });
      return sum + log(constant(DType::F64, pi)) * (static_cast<double>(p * (p - 1)) / 4);
    });
  });
  addWide(ops, "special_zeta special_zeta.self_scalar special_zeta.other_scalar (self, other)",
          zeta);
  addWide(ops, "igamma special_gammainc (self, other)",
          [](const Expr& a, const Expr& x) { return incompleteGamma(a, x, false); });
  addWide(ops, "igammac special_gammaincc (self, other)",
          [](const Expr& a, const Expr& x) { return incompleteGamma(a, x, true); });

  addBessel(ops, 0);
  addBessel(ops, 1);
  addWide(ops, "i0 (self)", [](const Expr& x) { return besselI(0, x); });
  addWide(ops, "special_spherical_bessel_j0 (x)",
          [](const Expr& x) { return select(isInf(x), 0, select(eq(x, 0), 1, sin(x) / x)); });
  addWide(ops, "special_airy_ai (x)", airyAi);
}

}  // namespace aotc::lowering
