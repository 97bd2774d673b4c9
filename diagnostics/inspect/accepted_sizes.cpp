#include "diagnostics/inspect/accepted_sizes.h"

#include <algorithm>
#include <random>

#include "ir/text.h"
#include "lowering/prims.h"

namespace aotc::diagnostics::inspect {
namespace {

using ir::Sym;

constexpr int64_t kMostTrials = 1 << 14;
/// Larger sizes do not occur, and products of them would overflow.
constexpr int64_t kLargestSize = int64_t{1} << 31;

bool has(const std::vector<Sym>& all, const Sym& one) { return std::ranges::count(all, one) > 0; }

void collectNumbers(const Sym& x, std::vector<int64_t>& numbers) {
  const int64_t constant = std::clamp(x.constantTerm(), -kLargestSize, kLargestSize);
  numbers.push_back(constant);
  for (const ir::Term& term : x.terms()) {
    const int64_t coefficient = std::clamp(term.coefficient, -kLargestSize, kLargestSize);
    numbers.insert(numbers.end(), {coefficient, constant / coefficient});
    for (const auto& factor : term.factors) {
      for (const Sym& operand : factor->operands) collectNumbers(operand, numbers);
    }
  }
}

/// The values of a symbol that are worth trying, the plainest first.
struct Candidates {
  Candidates(const Sym& symbol, int64_t mostInARow, const std::vector<int64_t>& numbers)
      : name(symbol.atom()->name) {
    const ir::Interval range = symbol.bounds();
    const auto add = [&](int64_t value) {
      if (range.min <= value && value <= range.max) values.push_back(value);
    };
    const int64_t low = std::clamp(range.min, -mostInARow / 2, kLargestSize);
    areAll = low == range.min && range.max < low + mostInARow;
    add(symbol.hint());
    for (int64_t value = low; value < low + mostInARow; ++value) add(value);
    if (areAll) return;
    std::vector<int64_t> landmarks = numbers;
    landmarks.push_back(std::clamp(range.max, -kLargestSize, kLargestSize));
    for (int64_t power = 1; power <= kLargestSize; power *= 2) landmarks.push_back(power);
    for (const int64_t landmark : landmarks) {
      for (const int64_t step : {-1, 0, 1}) add(landmark + step), add(-landmark + step);
    }
  }

  std::string name;
  std::vector<int64_t> values;
  bool areAll;
};

}  // namespace

Sym valueAt(const Sym& x, const Assignment& assignment) {
  return x.rewrite([&](const ir::Atom& atom) {
    const auto found = assignment.find(atom.name);
    return found == assignment.end() ? std::nullopt : std::optional<Sym>(found->second);
  });
}

std::optional<std::string> asComparison(const Sym& condition) {
  const bool isNegated = condition.atom() == nullptr;
  const Sym plain = isNegated ? 1 - condition : condition;
  const ir::Atom* atom = plain.atom();
  if (atom == nullptr) return std::nullopt;
  const bool isEquality = atom->kind == ir::AtomKind::IsZero;
  if (!isEquality && atom->kind != ir::AtomKind::NonNegative) return std::nullopt;
  Sym left;
  for (const ir::Term& term : atom->operands[0].terms()) {
    if (term.coefficient > 0) left = left + Sym::sum(0, {term});
  }
  const bool isFlipped = left == 0;
  if (isFlipped) left = atom->operands[0].constantTerm() - atom->operands[0];
  const Sym right = isFlipped ? atom->operands[0].constantTerm() : left - atom->operands[0];
  const char* holds = isEquality ? "==" : isFlipped ? "<=" : ">=";
  const char* fails = isEquality ? "!=" : isFlipped ? ">" : "<";
  return fmt::format("{} {} {}", left.str(), isNegated ? fails : holds, right.str());
}

Sizes::Sizes(const Routine& routine) : routine_(routine) {
  for (const format::Symbol& symbol : routine.provenance.symbols()) {
    if (symbol.min() > symbol.max()) throw UserError("the size {} has no range", symbol.name());
    symbols_.push_back(Sym::symbol(symbol.name(), {symbol.min(), symbol.max()}, symbol.example()));
  }
  for (int i = 0; i < routine.entry->inputs_size(); ++i) {
    for (const format::Dimension& dimension : routine.entry->inputs(i).shape())
      lowering::collectSymbols(of(dimension), inputSymbols_);
    lowering::collectSymbols(ofScalar(i).value_or(0), inputSymbols_);
  }
}

Sym Sizes::of(std::string_view expression) const { return ir::parseSize(expression, symbols_); }

Sym Sizes::of(const format::Dimension& dimension) const {
  if (dimension.expression().empty()) return dimension.min();
  return ir::parseSize(dimension.expression(), symbols_);
}

std::optional<Sym> Sizes::ofScalar(int input) const {
  const std::string& text = routine_.provenance.scalars(input);
  return text.empty() ? std::nullopt : std::optional(ir::parseSize(text, symbols_));
}

Sym Sizes::of(const format::Guard& guard) const {
  return ir::parseSize(guard.condition(), symbols_);
}

bool Sizes::dependsOnData(const Sym& size) const {
  std::vector<Sym> all = inputSymbols_;
  lowering::collectSymbols(size, all);
  return all.size() > inputSymbols_.size();
}

void AcceptedSizes::assume(const Sym& condition) {
  if (!condition.constant() && !has(assumed_, condition)) assumed_.push_back(condition);
}

std::optional<Assignment> AcceptedSizes::findCounterexample(const Sym& condition) {
  if (condition == 1 || has(assumed_, condition)) return std::nullopt;

  // Only the symbols that are tied to the condition vary. The others keep the example's values.
  std::vector<Sym> varied;
  std::vector<Sym> ties;
  lowering::collectSymbols(condition, varied);
  for (size_t before = SIZE_MAX; std::exchange(before, ties.size()) != ties.size();) {
    for (const Sym& assumption : assumed_) {
      std::vector<Sym> own;
      lowering::collectSymbols(assumption, own);
      if (has(ties, assumption) || std::ranges::find_first_of(own, varied) == own.end()) continue;
      ties.push_back(assumption);
      lowering::collectSymbols(assumption, varied);
    }
  }
  std::vector<int64_t> numbers;
  collectNumbers(condition, numbers);
  std::vector<Candidates> candidates;
  int64_t combinations = 1;
  for (const Sym& symbol : varied) {
    candidates.emplace_back(symbol, varied.size() == 1 ? kMostTrials / 2 : 64, numbers);
    combinations = std::min(combinations * std::ssize(candidates.back().values), kMostTrials + 1);
  }

  Assignment trial;
  for (const Sym& symbol : symbols_) trial[symbol.atom()->name] = symbol.hint();
  const auto refutes = [&] {
    try {
      return valueAt(condition, trial) == 0 &&
             std::ranges::all_of(ties, [&](const Sym& tie) { return valueAt(tie, trial) == 1; });
    } catch (const UserError&) {
      return false;  // No tensor has sizes whose arithmetic overflows.
    }
  };
  const bool triesAll = combinations <= kMostTrials;
  std::mt19937_64 random;  // NOLINT(cert-msc51-cpp,cert-msc32-c): every run gives the same answer.
  for (int64_t count = 0; count < std::min(combinations, kMostTrials); ++count) {
    uint64_t digits = count;
    for (const Candidates& own : candidates) {
      // In a random trial, half of the symbols have the example's value, which meets every tie.
      if (!triesAll) digits = random() % 2 == 0 ? 0 : random();
      trial[own.name] = own.values[digits % own.values.size()];
      digits /= own.values.size();
    }
    if (refutes()) return trial;
  }
  hasGuessed_ = hasGuessed_ || !triesAll || !std::ranges::all_of(candidates, &Candidates::areAll);
  return std::nullopt;
}

}  // namespace aotc::diagnostics::inspect
