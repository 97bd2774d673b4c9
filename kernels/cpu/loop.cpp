// Fused pointwise and reduction loops. The innermost variable runs across a vector's lanes, and the
// others number the rows that threads share out.
#include <algorithm>

#include "kernels/codegen/element.h"
#include "kernels/cpu/groups.h"
#include "kernels/cpu/pairs.h"
#include "kernels/cpu/transpose.h"
#include "kernels/cpu/work.h"
#include "lowering/indexing.h"

namespace aotc::kernels {
namespace {

/// A long row is cut into pieces of this many elements.
constexpr int64_t kPiece = 4096;

/// How many operations on elements one row takes, if each is done as far out as it can be.
Sym operationsPerRow(const Expr& root, const Sym& column, const Sym& columns) {
  Index reduced;
  for (const Expr& reduction : findAll(root, Op::Reduce)) {
    reduced = lowering::concat(reduced, reduction->indices);
  }
  Sym total = columns;
  visit(root, [&](const Expr& x) {
    Sym times = x->op >= Op::Exp && x->op <= Op::Cos ? 16 : 1;
    for (const Sym& variable : x->freeVariables) {
      if (variable == column) times = times * columns;
      if (std::ranges::count(reduced, variable) > 0) times = times * extentOf(variable);
    }
    total = total + times;
  });
  return total;
}

/// Whether the reductions would gather across `column`, where along their own variable they could
/// load whole vectors.
bool reducesAlongMemory(const Expr& value, const Sym& column) {
  return std::ranges::any_of(findAll(value, Op::Reduce), [&](const Expr& reduction) {
    const Sym& inner = reduction->indices.back();
    if (!reduction.uses(column) || extentOf(inner).bounds().max < 8) return false;
    const bool fewColumns = extentOf(column).bounds().max < 8;
    return countGathers(reduction, inner) < countGathers(reduction, column) + (fewColumns ? 1 : 0);
  });
}

/// Whether iterations that differ only in `column` have different targets.
bool isDistinctAlong(const Expr& target, const Sym& column) {
  if (target->op == Op::Let) {
    return !target->operands[0].uses(column) && isDistinctAlong(target->operands[1], column);
  }
  const std::optional<Sym> stride = strideOf(target->indices[0], column);
  return stride && stride->bounds().min > 0;
}

int chooseLanes(const lowering::LoopKernel& loop, const Sym& column, const Target& target) {
  if (column.constant() || reducesAlongMemory(loop.value, column)) return 1;
  if (!loop.distinct && !isDistinctAlong(loop.target, column)) return 1;
  const Sym extent = extentOf(column);
  const bool anyGathers = countGathers(loop.value, column) > 0;
  if (anyGathers && extent.bounds().max <= 4) return 1;
  // Independent sums hide each other's latency, and share the tests for padding.
  const auto isAcross = [&](const Expr& reduction) { return reduction.uses(column); };
  const bool wide = !anyGathers && std::ranges::any_of(findAll(loop.value, Op::Reduce), isAcross);
  return lanesFor(extent, target.floatLanes() * (wide ? 4 : 1));
}

}  // namespace

Work planWork(const Kernel& kernel, const lowering::LoopKernel& loop, const Target& target) {
  Index rows = indexOver(kernel.extents);
  const Sym column = rows.empty() ? 0 : rows.back();
  if (!rows.empty()) rows.pop_back();
  const Sym columns = extentOf(column);
  const int lanes = chooseLanes(loop, column, target);
  const auto emitColumns = [=, &loop](Emitter& emitter, const Number& begin, const Number& end) {
    if (loop.target->op == Op::Let) emitter.hoist(loop.target->operands[0]);
    emitter.hoist(loop.value);
    const auto element = [&] { emitElement(emitter, loop); };
    const std::optional<int64_t> left = mod(columns, lanes).constant();
    if (left.value_or(0) == 0) return emitter.forLanes(column, begin, end, lanes, left, element);
    // A tail of known length takes no more vectors than it fills.
    Code& code = emitter.code();
    const Val tail = end.in(code)&code.integer(-lanes);
    emitter.forLanes(column, begin, tail, lanes, 0, element);
    const int count = lanesFor(*left, lanes);
    const Mask mask = count == *left ? Mask() : code.iota(count, DType::I32) < *left;
    code.when(tail < end, [&] { emitter.withLanes({column, tail, count, mask}, element); });
  };
  const auto emitRow = [=](Emitter& emitter) { emitColumns(emitter, 0, emitter.index(columns)); };
  // An empty row has no unit, since even what is hoisted from it may be out of range.
  const Sym anyColumns = less(0, columns);

  if (std::optional<Work> work = planPairs(kernel, loop, target)) return *work;
  if (lanes > 1) {
    if (std::optional<Work> work = planWindows(kernel, loop, target)) return *work;
    if (std::optional<Work> work = planChoices(kernel, loop, target)) return *work;
  }
  if (std::optional<Work> work = planTranspose(kernel, loop, target)) return *work;
  if (std::optional<Work> work = planInterleave(kernel, loop, target)) return *work;
  if (!loop.distinct) {
    return {{less(0, product(kernel.extents))}, 0, [=](Emitter& emitter, auto&&...) {
              const std::function<void(size_t)> nest = [&](size_t d) {
                if (d == rows.size()) return emitRow(emitter);
                emitter.forEach(rows[d], 0, emitter.index(extentOf(rows[d])), [&] { nest(d + 1); });
              };
              nest(0);
            }};
  }

  const auto cycles = [&](const Sym& length) {
    return ceilDiv(operationsPerRow(loop.value, column, length), target.floatLanes());
  };
  // A row that is reduced before it is written stays whole, so that it is reduced only once.
  const std::vector<Expr> reductions = findAll(loop.value, Op::Reduce);
  const auto isShared = [&](const Expr& x) {
    return std::ranges::all_of(x->freeVariables,
                               [&](const Sym& v) { return std::ranges::count(rows, v) > 0; });
  };
  const bool hasManyRows = product(kernel.extents).hint() >= 64 * columns.hint();
  const int64_t piece = reductions.empty() || hasManyRows ? kPiece : lanes;
  if (columns.bounds().max <= piece || std::ranges::any_of(reductions, isShared)) {
    Work work = workOver(rows, cycles(columns), emitRow);
    work.units[0] = work.units[0] * anyColumns;
    return work;
  }
  return {lowering::with(kernel.extents, rows.size(), ceilDiv(columns, piece)),
          cycles(min(columns, piece)),
          [=](Emitter& emitter, const std::vector<Val>& outer, const Val& begin, const Val& end) {
            for (size_t d = 0; d < rows.size(); ++d) emitter.bind(rows[d], outer[d]);
            emitColumns(emitter, begin * piece, minimum(end * piece, emitter.index(columns)));
          }};
}

}  // namespace aotc::kernels
