#include "diagnostics/inspect/guards.h"

#include <algorithm>
#include <map>

#include "diagnostics/inspect/accepted_sizes.h"

namespace aotc::diagnostics::inspect {
namespace {

using ir::Atom;
using ir::AtomKind;
using ir::Sym;

/// Intervals cannot show that a*b - a >= 0 where b >= 1. They can once each factor is written as
/// its least value plus a number from 0 up, and the products are multiplied out.
bool isNonNegative(const Sym& x) {
  if (x.bounds().min >= 0) return true;
  Sym shifted = x.constantTerm();
  for (const ir::Term& term : x.terms()) {
    Sym product = term.coefficient;
    for (const auto& factor : term.factors) {
      const int64_t least = factor->range.min;
      if (least == ir::Interval::kLowest) return false;
      product = product * (Sym::symbol(Sym::of(factor).str(), {.min = 0}, 0) + least);
    }
    shifted = shifted + product;
  }
  return shifted.bounds().min >= 0;
}

/// With nested divisions by constants merged, and the numerator's constant below the divisor.
Sym quotientOf(const Sym& a, const Sym& b) {
  if (isNonNegative(a) && isNonNegative(b - a - 1)) return 0;
  if (b.constant().value_or(0) <= 0) return floorDiv(a, b);
  for (const ir::Term& term : a.terms()) {
    const Atom& inner = *term.factors[0];
    if (term.coefficient != 1 || term.factors.size() != 1 || inner.kind != AtomKind::FloorDiv)
      continue;
    const Sym& divisor = inner.operands[1];
    if (divisor.constant().value_or(0) > 0)
      return quotientOf(inner.operands[0] + (a - Sym::of(term.factors[0])) * divisor, divisor * b);
  }
  const Sym whole = floorDiv(a.constantTerm(), b);
  return whole + floorDiv(a - whole * b, b);
}

Sym simplified(const Sym& x);

Sym simplified(const std::shared_ptr<const Atom>& atom) {
  if (atom->kind == AtomKind::Symbol || atom->kind == AtomKind::Variable) return Sym::of(atom);
  std::vector<Sym> operands;
  for (const Sym& operand : atom->operands) operands.push_back(simplified(operand));
  const Sym a = operands.front();
  const Sym b = operands.back();
  switch (atom->kind) {
    case AtomKind::FloorDiv: return quotientOf(a, b);
    case AtomKind::Min:
    case AtomKind::Max:
      if (isNonNegative(b - a)) return atom->kind == AtomKind::Min ? a : b;
      if (isNonNegative(a - b)) return atom->kind == AtomKind::Min ? b : a;
      break;
    case AtomKind::NonNegative:
      if (isNonNegative(a)) return 1;
      if (isNonNegative(-a - 1)) return 0;
      break;
    case AtomKind::IsZero:
      if (isNonNegative(a - 1) || isNonNegative(-a - 1)) return 0;
      break;
    default: break;
  }
  return apply(atom->kind, std::move(operands));
}

Sym simplified(const Sym& x) {
  Sym sum = x.constantTerm();
  for (const ir::Term& term : x.terms()) {
    Sym product = term.coefficient;
    for (const auto& factor : term.factors) product = product * simplified(factor);
    sum = sum + product;
  }
  return sum;
}

/// The first value in its range that the conditions do not plainly refuse.
int64_t leastValueOf(const Atom& symbol, std::span<const Sym> conditions) {
  constexpr int64_t kMostTrials = 1024;
  const auto isRefused = [&](int64_t value) {
    return std::ranges::any_of(conditions, [&](const Sym& condition) {
      return valueAt(condition, {{symbol.name, value}}) == 0;
    });
  };
  int64_t least = symbol.range.min;
  if (least < 0) return least;
  while (least < std::min(symbol.range.max, kMostTrials) && isRefused(least)) ++least;
  return least;
}

}  // namespace

FewerGuards shortenGuards(std::span<const Sym> conditions, std::span<const Sym> symbols) {
  FewerGuards fewer;
  std::map<std::string, Sym> narrowed;
  for (const Sym& symbol : symbols) {
    const Atom& own = *symbol.atom();
    const int64_t least = leastValueOf(own, conditions);
    if (least == own.range.min) continue;
    fewer.minimums.push_back(lessEqual(least, symbol));
    // Symbols of one name are equal, whatever their ranges.
    narrowed.emplace(own.name, Sym::symbol(own.name + "'", {least, own.range.max}, own.hint));
  }
  const auto narrow = [&](const Atom& atom) {
    const auto found = narrowed.find(atom.name);
    return found == narrowed.end() ? std::nullopt : std::optional(found->second);
  };
  for (size_t i = 0; i < conditions.size(); ++i) {
    if (simplified(conditions[i].rewrite(narrow)) != 1) fewer.kept.push_back(i);
  }
  return fewer;
}

}  // namespace aotc::diagnostics::inspect
