#include "lowering/scans.h"

#include <algorithm>
#include <array>

namespace aotc::lowering {
namespace {

bool isAssociative(Op op) {
  constexpr std::array kOperators = {Op::Add, Op::Mul, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor};
  return std::ranges::count(kOperators, op) > 0;
}

}  // namespace

std::optional<Expr> associativeTerm(const Expr& step) {
  if (!isAssociative(step->op)) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Expr& other = step->operands[1 - side];
    if (step->operands[side]->op == Op::Accumulator && !contains(other, Op::Accumulator))
      return other;
  }
  return std::nullopt;
}

Expr Segments::wholeStep(const Sym& column) const {
  const Expr isFirst = condition(equal(mod(column, length), 0));
  return withAccumulator(step, select(isFirst, start, accumulator(step.dtype())));
}

std::optional<Segments> Segments::match(const Expr& wholeStep, const Sym& column) {
  if (!isAssociative(wholeStep->op)) return std::nullopt;
  for (const Expr& choice : wholeStep->operands) {
    if (choice->op != Op::Select || choice->operands[0]->op != Op::Index ||
        contains(choice->operands[1], Op::Accumulator)) {
      continue;
    }
    int64_t length = 0;
    choice->operands[0]->indices[0].visit([&](const std::shared_ptr<const ir::Atom>& atom) {
      if (atom->kind == ir::AtomKind::FloorDiv) length = atom->operands[1].constant().value_or(0);
    });
    if (length <= 0) continue;
    std::vector<Expr> operands = wholeStep->operands;
    std::ranges::replace(operands, choice, accumulator(choice.dtype()));
    const Segments found{length, choice->operands[1], apply(wholeStep->op, operands)};
    if (associativeTerm(found.step) && found.wholeStep(column) == wholeStep) return found;
  }
  return std::nullopt;
}

}  // namespace aotc::lowering
