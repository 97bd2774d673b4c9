// Loops over the cases of a transform, which are unrolled so that they share their loads.
#include "lowering/choices.h"

#include <algorithm>

#include "kernels/codegen/element.h"
#include "kernels/cpu/groups.h"
#include "lowering/indexing.h"

namespace aotc::kernels {
namespace {

constexpr int64_t kCyclesPerCase = 6;

/// Among the rows. Any short loop that moves no load counts as one.
std::vector<lowering::Chooser> choosersOf(const Expr& value, const Index& rows) {
  std::vector<lowering::Chooser> choosers = lowering::findChoosers(value);
  const bool sharesMuch = findAll(value, Op::Load).size() >= 4 && !contains(value, Op::Reduce);
  std::erase_if(choosers, [&](const lowering::Chooser& chooser) {
    return std::ranges::count(rows, chooser.variable) == 0 || !(chooser.picks || sharesMuch);
  });
  return choosers;
}

/// A branch that falls back on a reduction, and so is hardly ever taken.
bool isFallback(const Expr& x) {
  return x->op == Op::If && contains(x->operands[2], Op::Reduce) &&
         !contains(x->operands[1], Op::Reduce);
}

class Cases {
 public:
  /// Each chooser gives way to a variable for its groups, among `rows`, and one for its cases.
  Cases(const lowering::LoopKernel& loop, const std::vector<lowering::Chooser>& choosers,
        Index& rows)
      : general_(loop) {
    ir::Rewrite split;
    for (const lowering::Chooser& chooser : choosers) {
      const Sym& variable = chooser.variable;
      const int64_t count = chooser.cases;
      const Sym group = Sym::variable(variable.atom()->id, ceilDiv(extentOf(variable), count));
      const int unused = ir::kFirstBoundVariable - 1 - static_cast<int>(positions_.size());
      positions_.push_back(Sym::variable(unused, count));
      counts_.emplace_back(count);
      split.variables.emplace_back(variable, group * count + positions_.back());
      if (mod(extentOf(variable), count) != 0)
        exists_ = both(exists_, less(split.variables.back().second, extentOf(variable)));
      *std::ranges::find(rows, variable) = group;
    }
    std::erase(rows, Sym(0));
    general_.target = rewrite(loop.target, split);
    general_.value = rewrite(loop.value, split);

    const auto assumeUsual = [&](const Expr& x) -> std::optional<Expr> {
      if (!isFallback(x)) return std::nullopt;
      isUsual_ = isUsual_ & x->operands[0];
      return x->operands[1];
    };
    usual_ = rewrite(general_.value, {.replace = assumeUsual});
  }

  /// What is computed for a case that does not exist must read only what the others do.
  bool canBeUnrolled() const {
    const auto movesWithCase = [&](const Expr& load) {
      return std::ranges::any_of(positions_, [&](const Sym& p) { return load.uses(p); });
    };
    const auto isConditional = [&](const Expr& x) {
      return !isFallback(x) && std::ranges::any_of(findAll(x, Op::If), isFallback);
    };
    return !contains(usual_, Op::Reduce) &&
           std::ranges::none_of(findAll(isUsual_, Op::Load), movesWithCase) &&
           std::ranges::none_of(findAll(general_.value, Op::If), isConditional);
  }

  void emit(Emitter& emitter, const Sym& column, int lanes) const {
    const int64_t count = product(counts_).hint();
    std::vector<Expr> values;
    Expr areUsual = constant(DType::Bool, 1);
    for (int64_t n = 0; n < count; ++n) {
      values.push_back(chosen(usual_, n));
      areUsual = areUsual & rewrite(isUsual_, at(n));
      emitter.hoist(values.back());
    }
    Code& code = emitter.code();
    emitter.forLanes(column, lanes, [&] {
      // No case has a position yet, so this computes just what they share.
      for (const Expr& value : values) emitter.hoist(value);
      const auto storeAll = [&] {
        for (int64_t n = 0; n < count; ++n) emitCase(emitter, n, values[n]);
      };
      if (areUsual->op == Op::Constant) return storeAll();
      const Mask& mask = emitter.lanes().mask;
      const Val fails = ~code.splat(emitter.value(areUsual), emitter.lanes().count);
      const Val anyFails = code.any(mask ? fails & *mask : fails);
      code.when(~anyFails, [&] { emitter.scoped(storeAll); });
      code.rarely(anyFails, [&] { emitInTurn(emitter, 0); });
    });
  }

 private:
  ir::Rewrite at(int64_t n) const {
    ir::Rewrite changes;
    const Index position = lowering::unflatten(n, counts_);
    for (size_t d = 0; d < position.size(); ++d)
      changes.variables.emplace_back(positions_[d], position[d]);
    return changes;
  }

  /// With the choices made for case `n`. Its own loads keep their variables.
  Expr chosen(const Expr& value, int64_t n) const {
    const ir::Rewrite position = at(n);
    return rewrite(value, {.replace = [&](const Expr& x) -> std::optional<Expr> {
                     if (x->op != Op::Index) return std::nullopt;
                     return rewrite(x, position);
                   }});
  }

  void emitCase(Emitter& emitter, int64_t n, const Expr& value) const {
    const ir::Rewrite position = at(n);
    const auto store = [&] {
      emitter.store(rewrite(general_.target, position), emitter.value(rewrite(value, position)));
    };
    const Expr exists = rewrite(condition(exists_), position);
    if (exists == constant(DType::Bool, 1)) return store();
    emitter.code().when(emitter.value(exists), [&] { emitter.scoped(store); });
  }

  void emitInTurn(Emitter& emitter, size_t d) const {
    if (d < positions_.size()) {
      return emitter.forEach(positions_[d], 0, counts_[d].hint(),
                             [&] { emitInTurn(emitter, d + 1); });
    }
    emitter.code().when(0 < emitter.index(exists_),
                        [&] { emitter.scoped([&] { emitElement(emitter, general_); }); });
  }

  lowering::LoopKernel general_;
  Index positions_;
  Shape counts_;
  /// The last group may be short of cases.
  Sym exists_ = 1;
  /// The value where no fallback is taken, and whether none is.
  Expr usual_;
  Expr isUsual_ = constant(DType::Bool, 1);
};

}  // namespace

std::optional<Work> planChoices(const Kernel& kernel, const lowering::LoopKernel& loop,
                                const Target& target) {
  if (!loop.distinct || !loop.others.empty() || loop.target->op != Op::Load ||
      contains(loop.value, Op::Accumulator) || contains(loop.value, Op::Let)) {
    return std::nullopt;
  }
  Index rows = indexOver(kernel.extents);
  const Sym column = rows.back();
  rows.pop_back();
  const std::vector<lowering::Chooser> choosers = choosersOf(loop.value, rows);
  double count = 1;
  for (const lowering::Chooser& chooser : choosers) count *= static_cast<double>(chooser.cases);
  if (choosers.empty() || count > lowering::kMostCases) return std::nullopt;
  const Cases cases(loop, choosers, rows);
  // With no other rows, threads would have nothing to share.
  constexpr int64_t kShortRow = 4096;
  if (!cases.canBeUnrolled() || (rows.empty() && extentOf(column).hint() > kShortRow))
    return std::nullopt;

  const int lanes = lanesFor(extentOf(column), target.floatLanes());
  const Sym cycles =
      ceilDiv(extentOf(column), lanes) * (static_cast<int64_t>(count) * kCyclesPerCase);
  Work work = workOver(rows, cycles, [=](Emitter& emitter) { cases.emit(emitter, column, lanes); });
  work.units[0] = work.units[0] * less(0, extentOf(column));
  return work;
}

}  // namespace aotc::kernels
