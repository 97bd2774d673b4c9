// How the atoms of `Sym` are built: their values, their ranges, and when they simplify.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "ir/sym.h"
#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

int64_t floorQuotient(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return a == Interval::kLowest ? Interval::kHighest : -a;
  return (a / b) - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

int64_t truncate(double x) {
  if (std::isnan(x)) return 0;
  if (std::abs(x) >= 0x1p63) return x < 0 ? Interval::kLowest : Interval::kHighest;
  return static_cast<int64_t>(x);
}

int64_t evaluate(AtomKind kind, int64_t a, int64_t b) {
  const auto x = std::bit_cast<double>(a);
  const auto y = std::bit_cast<double>(b);
  const auto bits = [](double real) { return std::bit_cast<int64_t>(real); };
  switch (kind) {
    case AtomKind::FloorDiv: return floorQuotient(a, b);
    case AtomKind::Min: return std::min(a, b);
    case AtomKind::Max: return std::max(a, b);
    case AtomKind::NonNegative: return a >= 0 ? 1 : 0;
    case AtomKind::IsZero: return a == 0 ? 1 : 0;
    case AtomKind::ToFloat: return bits(static_cast<double>(a));
    case AtomKind::FloatAdd: return bits(x + y);
    case AtomKind::FloatMul: return bits(x * y);
    case AtomKind::FloatDiv: return bits(x / y);
    case AtomKind::FloatPow: return bits(std::pow(x, y));
    case AtomKind::FloatSqrt: return bits(std::sqrt(x));
    case AtomKind::FloatFloor: return bits(std::floor(x));
    case AtomKind::FloatCeil: return bits(std::ceil(x));
    case AtomKind::FloatRound: return bits(std::nearbyint(x));
    case AtomKind::FloatLess: return x < y ? 1 : 0;
    case AtomKind::FloatEqual: return x == y ? 1 : 0;
    case AtomKind::FloatToInt: return truncate(x);
    default: throw InternalError("{} is not a function", name(kind));
  }
}

Sym finish(Atom atom) {
  atom.hash.add(static_cast<int64_t>(atom.kind)).add(atom.name).add(atom.id);
  for (const Sym& operand : atom.operands) atom.hash.add(operand.hash());
  return Sym::of(std::make_shared<const Atom>(std::move(atom)));
}

Sym function(AtomKind kind, std::vector<Sym> operands, Interval range = {}) {
  const int64_t hint = evaluate(kind, operands.front().hint(), operands.back().hint());
  const bool fixed = std::ranges::all_of(operands, [](const Sym& x) { return x.terms().empty(); });
  if (fixed) return hint;
  if (range.min == range.max) return range.min;
  return finish({.kind = kind, .operands = std::move(operands), .range = range, .hint = hint});
}

bool isHuge(const Sym& x) {
  constexpr int64_t kLimit = int64_t{1} << 61;
  return x.constantTerm() > kLimit || x.constantTerm() < -kLimit;
}

/// Whether `x >= 0` is provable. Intervals alone cannot show that `i0 < s0`, so each variable is
/// also tried at the end of its range that makes `x` least.
bool provablyNonNegative(const Sym& x) {
  const Interval range = x.bounds();
  if (range.min >= 0) return true;
  if (range.max < 0) return false;
  for (const Sym& variable : x.variables()) {
    const std::optional<Sym> stride = strideOf(x, variable);
    if (!stride) continue;
    const Sym rest = x - *stride * variable;
    if (stride->bounds().min >= 0) return provablyNonNegative(rest);
    if (stride->bounds().max <= 0) {
      return provablyNonNegative(rest + *stride * (extentOf(variable) - 1));
    }
  }
  // With d > 0 and c > 0: c*d*floordiv(a, d) lies in [c*(a - d + 1), c*a].
  for (const Term& term : x.terms()) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() != 1 || atom.kind != AtomKind::FloorDiv) continue;
    const int64_t divisor = atom.operands[1].constant().value_or(0);
    if (divisor <= 0 || term.coefficient % divisor != 0) continue;
    const Sym bound = term.coefficient < 0 ? atom.operands[0] : atom.operands[0] - (divisor - 1);
    return provablyNonNegative(x - Sym::sum(0, {term}) + bound * (term.coefficient / divisor));
  }
  return false;
}

bool provablyLessEqual(const Sym& a, const Sym& b) {
  if (a.bounds().max <= b.bounds().min) return true;
  return !isHuge(a) && !isHuge(b) && provablyNonNegative(b - a);
}

bool provablyBelow(const Sym& x, const Sym& limit) {
  return provablyNonNegative(x) && provablyLessEqual(x + 1, limit);
}

/// Writes `a` as `quotient*b + rest`, moving whole terms only.
std::pair<Sym, Sym> splitMultiples(const Sym& a, const Sym& b) {
  // Terms with the same variables go together, since `b` may itself be a sum.
  std::vector<std::pair<Hash, Sym>> groups = {{Hash{}, a.constantTerm()}};
  for (const Term& term : a.terms()) {
    Hash key;
    for (const auto& factor : term.factors) {
      if (b.terms().size() + (b.constantTerm() != 0 ? 1 : 0) == 1 ||
          !Sym::of(factor).variables().empty()) {
        key.add(factor->hash);
      }
    }
    auto group = std::ranges::find(groups, key, &std::pair<Hash, Sym>::first);
    if (group == groups.end()) group = groups.insert(group, {key, 0});
    group->second = group->second + Sym::sum(0, {term});
  }
  Sym quotient;
  Sym rest;
  for (const auto& [key, part] : groups) {
    if (const std::optional<Sym> multiple = exactDiv(part, b)) {
      quotient = quotient + *multiple;
    } else {
      rest = rest + part;
    }
  }
  return {quotient, rest};
}

/// floordiv(g*x + r, g*d) is floordiv(x, d) when 0 <= r < g.
std::optional<Sym> cancelFactor(const Sym& a, const Sym& b) {
  std::vector<Sym> candidates;
  for (const Term& term : a.terms()) {
    if (const auto divisor = b.constant()) {
      candidates.emplace_back(std::gcd(term.coefficient, *divisor));
    }
  }
  for (const Sym& variable : a.variables()) {
    if (const auto stride = strideOf(a, variable)) candidates.push_back(*stride);
  }
  for (const Sym& factor : candidates) {
    if (factor == 1 || factor.bounds().min < 0) continue;
    const std::optional<Sym> divisor = exactDiv(b, factor);
    if (!divisor) continue;
    const auto [multiple, rest] = splitMultiples(a, factor);
    if (rest == 0 || provablyBelow(rest, factor)) return floorDiv(multiple, *divisor);
  }
  return std::nullopt;
}

Interval quotientRange(Interval a, Interval b) {
  if (b.min < 0) return {};
  const int64_t least = std::max<int64_t>(b.min, 1);
  const auto divide = [&](int64_t x, bool outward) {
    if (x == Interval::kLowest || x == Interval::kHighest) return x;
    if (outward) return floorQuotient(x, least);
    return b.min == 0 ? 0 : floorQuotient(x, b.max);
  };
  return {divide(a.min, a.min < 0), divide(a.max, a.max >= 0)};
}

Sym nonNegative(const Sym& x) {
  if (provablyNonNegative(x)) return 1;
  if (provablyNonNegative(-x - 1)) return 0;
  return function(AtomKind::NonNegative, {x}, {0, 1});
}

Sym isZero(const Sym& x) {
  if (provablyNonNegative(x - 1) || provablyNonNegative(-x - 1)) return 0;
  const bool flip = !x.terms().empty() && x.terms()[0].coefficient < 0;
  return function(AtomKind::IsZero, {flip ? -x : x}, {0, 1});
}

/// Whether `outer` is a min or max, as `kind` says, that already takes in `x`.
bool absorbs(AtomKind kind, const Sym& outer, const Sym& x) {
  const Atom* atom = outer.atom();
  return atom != nullptr && atom->kind == kind &&
         std::ranges::any_of(atom->operands,
                             [&](const Sym& part) { return part == x || absorbs(kind, part, x); });
}

Sym extremum(AtomKind kind, const Sym& a, const Sym& b) {
  const bool isMin = kind == AtomKind::Min;
  if (provablyLessEqual(a, b)) return isMin ? a : b;
  if (provablyLessEqual(b, a)) return isMin ? b : a;
  if (absorbs(kind, a, b)) return a;
  if (absorbs(kind, b, a)) return b;
  const Interval x = a.bounds();
  const Interval y = b.bounds();
  return function(kind, a.hash() < b.hash() ? Shape{a, b} : Shape{b, a},
                  {evaluate(kind, x.min, y.min), evaluate(kind, x.max, y.max)});
}

}  // namespace

std::string_view name(AtomKind kind) {
  constexpr std::array kNames = {"symbol", "variable", "floordiv", "min",    "max",
                                 "nonneg", "iszero",   "tofloat",  "fadd",   "fmul",
                                 "fdiv",   "fpow",     "fsqrt",    "ffloor", "fceil",
                                 "fround", "fless",    "fequal",   "toint"};
  return kNames.at(static_cast<size_t>(kind));
}

Sym Sym::symbol(std::string name, Interval range, int64_t hint) {
  return finish({.kind = AtomKind::Symbol, .name = std::move(name), .range = range, .hint = hint});
}

Sym Sym::variable(int id, const Sym& extent) {
  if (extent == 1) return 0;
  const int64_t most = extent.bounds().max;
  const int64_t last = most == Interval::kHighest ? most : std::max<int64_t>(most, 1) - 1;
  return finish({.kind = AtomKind::Variable, .operands = {extent}, .id = id, .range = {0, last}});
}

Sym floorDiv(const Sym& a, const Sym& b) {
  if (b == 0 || (a.constant() && b.constant())) return floorQuotient(a.hint(), b.hint());
  if (const std::optional<Sym> quotient = exactDiv(a, b)) return *quotient;
  const auto [whole, rest] = splitMultiples(a, b);
  if (provablyBelow(rest, b)) return whole;
  if (b.bounds().min >= 0) {
    if (const std::optional<Sym> smaller = cancelFactor(rest, b)) return whole + *smaller;
    const Atom* inner = rest.atom();
    if (inner != nullptr && inner->kind == AtomKind::FloorDiv &&
        inner->operands[1].bounds().min >= 0) {
      return whole + floorDiv(inner->operands[0], inner->operands[1] * b);
    }
  }
  return whole + function(AtomKind::FloorDiv, {rest, b}, quotientRange(rest.bounds(), b.bounds()));
}

Sym ceilDiv(const Sym& a, const Sym& b) {
  return b.bounds().min >= 0 ? floorDiv(a + b - 1, b) : -floorDiv(-a, b);
}

Sym mod(const Sym& a, const Sym& b) { return a - b * floorDiv(a, b); }
Sym min(const Sym& a, const Sym& b) { return extremum(AtomKind::Min, a, b); }
Sym max(const Sym& a, const Sym& b) { return extremum(AtomKind::Max, a, b); }

Sym lessEqual(const Sym& a, const Sym& b) {
  if (a.bounds().max <= b.bounds().min) return 1;
  if (a.bounds().min > b.bounds().max) return 0;
  return nonNegative(b - a);
}

Sym less(const Sym& a, const Sym& b) { return negate(lessEqual(b, a)); }
Sym equal(const Sym& a, const Sym& b) { return a == b ? 1 : isZero(a - b); }
Sym both(const Sym& a, const Sym& b) { return min(a, b); }
Sym either(const Sym& a, const Sym& b) { return max(a, b); }

Sym negate(const Sym& condition) {
  const Atom* atom = condition.atom();
  if (atom != nullptr && atom->kind == AtomKind::NonNegative) {
    return nonNegative(-atom->operands[0] - 1);
  }
  return 1 - condition;
}

Sym choose(const Sym& condition, const Sym& ifTrue, const Sym& ifFalse) {
  return condition * ifTrue + (1 - condition) * ifFalse;
}

Sym apply(AtomKind kind, std::vector<Sym> operands) {
  switch (kind) {
    case AtomKind::FloorDiv: return floorDiv(operands.at(0), operands.at(1));
    case AtomKind::Min:
    case AtomKind::Max: return extremum(kind, operands.at(0), operands.at(1));
    case AtomKind::NonNegative: return nonNegative(operands.at(0));
    case AtomKind::IsZero: return isZero(operands.at(0));
    case AtomKind::FloatLess:
    case AtomKind::FloatEqual: return function(kind, std::move(operands), {0, 1});
    default: return function(kind, std::move(operands));
  }
}

}  // namespace aotc::ir
