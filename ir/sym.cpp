// The polynomial form of `Sym`. The rules for its atoms are in sym_atoms.cpp.
#include "ir/sym.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/compiler_error.h"

namespace aotc::ir {

struct Sym::Body {
  std::vector<Term> terms;
  std::vector<Sym> variables;  // Empty for a lone variable, which would otherwise own itself.
  Hash hash;
};

namespace {

using AtomPtr = std::shared_ptr<const Atom>;

bool atomLess(const AtomPtr& a, const AtomPtr& b) { return a->hash < b->hash; }
bool atomEqual(const AtomPtr& a, const AtomPtr& b) { return a->hash == b->hash; }

int64_t saturate(__int128 wide) {
  return static_cast<int64_t>(std::clamp<__int128>(wide, Interval::kLowest, Interval::kHighest));
}

int64_t exact(__int128 wide) {
  if (saturate(wide) != wide) throw UserError("a size in the model does not fit in 64 bits");
  return static_cast<int64_t>(wide);
}

Interval multiply(Interval a, Interval b) {
  const auto times = [](int64_t x, int64_t y) {
    const auto widen = [](int64_t v) { return v == Interval::kHighest ? __int128{v} + 1 : v; };
    return saturate(widen(x) * widen(y));
  };
  const auto [low, high] = std::minmax(
      {times(a.min, b.min), times(a.min, b.max), times(a.max, b.min), times(a.max, b.max)});
  return {low, high};
}

Interval add(Interval a, Interval b) {
  const bool noMin = a.min == Interval::kLowest || b.min == Interval::kLowest;
  const bool noMax = a.max == Interval::kHighest || b.max == Interval::kHighest;
  return {noMin ? Interval::kLowest : saturate(__int128{a.min} + b.min),
          noMax ? Interval::kHighest : saturate(__int128{a.max} + b.max)};
}

/// The terms, with the constant as one that has no factors.
std::vector<Term> allTerms(const Sym& x) {
  std::vector<Term> terms(x.terms().begin(), x.terms().end());
  if (x.constantTerm() != 0) terms.push_back({x.constantTerm(), {}});
  return terms;
}

std::string atomText(const Atom& atom) {
  if (atom.kind == AtomKind::Symbol) return atom.name;
  if (atom.kind == AtomKind::Variable) return variableName(atom.id);
  std::vector<std::string> operands;
  operands.reserve(atom.operands.size());
  for (const Sym& operand : atom.operands) operands.push_back(operand.str());
  return fmt::format("{}({})", name(atom.kind), fmt::join(operands, ", "));
}

bool isLeaf(const Atom& atom) {
  return atom.kind == AtomKind::Symbol || atom.kind == AtomKind::Variable;
}

/// `a / b`, if `b` divides it.
std::optional<Term> divideTerm(const Term& a, const Term& b) {
  if (b.coefficient != -1 && a.coefficient % b.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(a.factors, b.factors, atomLess)) return std::nullopt;
  Term quotient{exact(__int128{a.coefficient} / b.coefficient), {}};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(quotient.factors), atomLess);
  return quotient;
}

/// Orders monomials by degree first, which multiplication preserves.
bool termLess(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() < b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, atomLess);
}

}  // namespace

Sym Sym::sum(int64_t constant, std::vector<Term> terms) {
  for (Term& term : terms) std::ranges::sort(term.factors, atomLess);
  std::ranges::sort(terms, termLess);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = exact(__int128{constant} + term.coefficient);
    } else if (!merged.empty() &&
               std::ranges::equal(merged.back().factors, term.factors, atomEqual)) {
      merged.back().coefficient = exact(__int128{merged.back().coefficient} + term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  Sym result(constant);
  if (merged.empty()) return result;

  auto body = std::make_shared<Body>();
  body->terms = std::move(merged);
  result.body_ = body;
  const Atom* lone = result.atom();
  const auto note = [&](const Sym& variable) {
    if (std::ranges::find(body->variables, variable) == body->variables.end()) {
      body->variables.push_back(variable);
    }
  };
  body->hash.add(constant);
  for (const Term& term : body->terms) {
    body->hash.add(term.coefficient);
    for (const AtomPtr& factor : term.factors) {
      body->hash.add(factor->hash);
      if (factor->kind == AtomKind::Variable) {
        if (lone == nullptr) note(of(factor));
        continue;
      }
      for (const Sym& operand : factor->operands) std::ranges::for_each(operand.variables(), note);
    }
  }
  return result;
}

Sym Sym::of(AtomPtr atom) { return sum(0, {Term{1, {std::move(atom)}}}); }

std::optional<int64_t> Sym::constant() const {
  return body_ ? std::nullopt : std::optional(constant_);
}

const Atom* Sym::atom() const {
  if (!body_ || constant_ != 0 || body_->terms.size() != 1) return nullptr;
  const Term& term = body_->terms[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

std::span<const Term> Sym::terms() const {
  return body_ ? std::span(body_->terms) : std::span<const Term>();
}

std::span<const Sym> Sym::variables() const {
  if (!body_) return {};
  const Atom* lone = atom();
  if (lone != nullptr && lone->kind == AtomKind::Variable) return {this, 1};
  return body_->variables;
}

bool Sym::uses(const Sym& variable) const {
  const std::span<const Sym> all = variables();
  return std::ranges::find(all, variable) != all.end();
}

Interval Sym::bounds() const {
  Interval total{constant_, constant_};
  for (const Term& term : terms()) {
    Interval part{term.coefficient, term.coefficient};
    for (const AtomPtr& factor : term.factors) part = multiply(part, factor->range);
    total = add(total, part);
  }
  return total;
}

int64_t Sym::hint() const {
  int64_t total = constant_;
  for (const Term& term : terms()) {
    int64_t part = term.coefficient;
    for (const AtomPtr& factor : term.factors) part = saturate(__int128{part} * factor->hint);
    total = saturate(__int128{total} + part);
  }
  return total;
}

Hash Sym::hash() const { return body_ ? body_->hash : Hash{static_cast<uint64_t>(constant_), 0}; }

bool Sym::operator==(const Sym& other) const { return hash() == other.hash(); }

std::string Sym::str() const {
  std::vector<std::pair<std::string, int64_t>> parts;
  for (const Term& term : terms()) {
    std::vector<std::string> factors;
    factors.reserve(term.factors.size());
    for (const AtomPtr& factor : term.factors) factors.push_back(atomText(*factor));
    std::ranges::sort(factors);
    parts.emplace_back(fmt::format("{}", fmt::join(factors, "*")), term.coefficient);
  }

  std::ranges::sort(parts, {}, [](const auto& p) { return std::pair(p.second < 0, p.first); });
  if (constant_ != 0 || parts.empty()) parts.emplace_back("", constant_);

  std::string text;
  for (const auto& [factors, coefficient] : parts) {
    const bool negative = coefficient < 0;
    const uint64_t magnitude = negative ? -static_cast<uint64_t>(coefficient) : coefficient;
    if (!text.empty()) {
      text += negative ? " - " : " + ";
    } else if (negative) {
      text += "-";
    }
    if (factors.empty() || magnitude != 1) text += std::to_string(magnitude);
    if (!factors.empty()) text += (magnitude != 1 ? "*" : "") + factors;
  }
  return text;
}

Sym Sym::rewrite(const std::function<std::optional<Sym>(const Atom&)>& replacement) const {
  const auto rewriteAtom = [&](const Atom& atom) -> std::optional<Sym> {
    if (isLeaf(atom)) return replacement(atom);
    std::vector<Sym> operands;
    operands.reserve(atom.operands.size());
    for (const Sym& operand : atom.operands) operands.push_back(operand.rewrite(replacement));
    if (operands == atom.operands) return std::nullopt;
    return apply(atom.kind, std::move(operands));
  };
  if (!body_) return *this;
  if (const Atom* lone = atom()) return rewriteAtom(*lone).value_or(*this);

  bool changed = false;
  std::vector<Term> all;
  for (const Term& term : terms()) {
    Term kept{term.coefficient, {}};
    Sym replaced = 1;
    for (const AtomPtr& factor : term.factors) {
      if (const std::optional<Sym> fresh = rewriteAtom(*factor)) {
        replaced = replaced * *fresh;
        changed = true;
      } else {
        kept.factors.push_back(factor);
      }
    }
    for (Term& part : allTerms(replaced)) {
      part.coefficient = exact(__int128{part.coefficient} * kept.coefficient);
      part.factors.insert(part.factors.end(), kept.factors.begin(), kept.factors.end());
      all.push_back(std::move(part));
    }
  }
  return changed ? sum(constant_, std::move(all)) : *this;
}

void Sym::visit(const std::function<void(const AtomPtr&)>& visitor) const {
  for (const Term& term : terms()) {
    for (const AtomPtr& factor : term.factors) {
      visitor(factor);
      if (isLeaf(*factor)) continue;
      for (const Sym& operand : factor->operands) operand.visit(visitor);
    }
  }
}

Sym operator+(const Sym& a, const Sym& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return Sym::sum(exact(__int128{a.constantTerm()} + b.constantTerm()), std::move(terms));
}

Sym operator-(const Sym& a) { return a * -1; }
Sym operator-(const Sym& a, const Sym& b) { return a + -b; }

Sym operator*(const Sym& a, const Sym& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  const std::vector<Term> right = allTerms(b);
  for (const Term& x : allTerms(a)) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(x);
      term.coefficient = exact(__int128{x.coefficient} * y.coefficient);
      term.factors.insert(term.factors.end(), y.factors.begin(), y.factors.end());
    }
  }
  return Sym::sum(0, std::move(terms));
}

Sym product(std::span<const Sym> factors) {
  Sym result = 1;
  for (const Sym& factor : factors) result = result * factor;
  return result;
}

std::optional<Sym> exactDiv(const Sym& a, const Sym& b) {
  if (b == 0) return std::nullopt;
  const auto leading = [](const Sym& x) {
    return x.terms().empty() ? Term{x.constantTerm(), {}} : x.terms().back();
  };
  Sym quotient;
  for (Sym rest = a; rest != 0;) {
    const std::optional<Term> step = divideTerm(leading(rest), leading(b));
    if (!step) return std::nullopt;
    const Sym part = Sym::sum(0, {*step});
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return quotient;
}

std::optional<Sym> strideOf(const Sym& index, const Sym& variable) {
  if (!index.uses(variable)) return Sym(0);
  std::vector<Term> with;
  std::vector<Term> without;
  for (const Term& term : index.terms()) {
    const std::optional<Term> quotient = divideTerm(term, variable.terms()[0]);
    quotient ? with.push_back(*quotient) : without.push_back(term);
  }
  Sym stride = Sym::sum(0, std::move(with));
  if (stride.uses(variable) || Sym::sum(0, std::move(without)).uses(variable)) return std::nullopt;
  return stride;
}

std::string variableName(int id) {
  return id < kFirstBoundVariable ? fmt::format("i{}", id)
                                  : fmt::format("k{}", id - kFirstBoundVariable);
}

Sym extentOf(const Sym& variable) {
  return variable.atom() != nullptr ? variable.atom()->operands[0] : Sym(1);
}

}  // namespace aotc::ir
