// Fused pointwise and reduction loops. The innermost variable runs across a vector's lanes, and the
// others number the rows that threads share out.
#include <algorithm>

#include "kernels/codegen/element.h"
#include "kernels/cpu/groups.h"
#include "kernels/cpu/pairs.h"
#include "kernels/cpu/segments.h"
#include "kernels/cpu/transpose.h"
#include "kernels/cpu/work.h"
#include "lowering/indexing.h"

namespace aotc::kernels {
namespace {

/// A long row is cut into pieces of this many elements.
constexpr int64_t kPiece = 4096;
/// Of looked-up rows. A few sums that spill cost less than waiting twice for each row.
constexpr int kMostSummedAtOnce = 128;
/// Where rows have to go in order, a thread takes at least so many columns.
constexpr int64_t kStrip = 128;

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
    if (!movesWith(value, reduction, column) || extentOf(inner).bounds().max < 8) return false;
    const bool fewColumns = extentOf(column).bounds().max < 8;
    const Expr& across = reduction.uses(column) ? reduction : value;
    return countGathers(reduction, inner) < countGathers(across, column) + (fewColumns ? 1 : 0);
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

/// In bytes: the widest value that moves with `column`.
int widestAlong(const lowering::LoopKernel& loop, const Sym& column) {
  if (!loop.others.empty() || loop.target->op != Op::Load || contains(loop.value, Op::Let) ||
      contains(loop.value, Op::Reduce) || contains(loop.value, Op::Accumulator)) {
    return 8;
  }
  int widest = byteSize(loop.target.dtype());
  visit(loop.value, [&](const Expr& x) {
    if (x.uses(column)) widest = std::max(widest, x->op == Op::Index ? 4 : byteSize(x.dtype()));
  });
  return widest;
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
  // Rows that are looked up are read in as few passes as the registers allow.
  if (wide && loop.value.dtype() == DType::F32 && contains(loop.value, Op::Let)) {
    for (const int vectors : {16, 8}) {
      const int most = std::min(vectors * target.floatLanes(), kMostSummedAtOnce);
      if (mod(extent, most) == 0) return most;
    }
  }
  // Narrow values fill a register too, where the masked tail is a small part of the row.
  const int narrowLanes = target.vectorBytes / widestAlong(loop, column);
  const auto isRun = [&](const Expr& x) {
    const std::optional<Sym> stride = strideOf(x->indices[0], column);
    return stride == 0 || stride == 1 || stride == -1;
  };
  if (std::ranges::all_of(findAll(loop.value, Op::Load), isRun) &&
      narrowLanes > target.floatLanes() && extent.hint() >= 16 * narrowLanes)
    return narrowLanes;
  return lanesFor(extent, target.floatLanes() * (wide ? 4 : 1));
}

/// Does those of the columns [begin, end) that are in the segment.
void emitSegment(Emitter& emitter, const Segment& segment, const Sym& column, int lanes,
                 const Number& begin, const Number& end) {
  Code& code = emitter.code();
  const Val first = maximum(emitter.index(segment.begin), begin);
  const Val stop = maximum(minimum(emitter.index(segment.end), end), first);
  const auto element = [&] { emitElement(emitter, segment.loop); };
  if (!segment.isLinear) return emitter.forEach(column, first, stop, element);
  const Val tail = stop - (stop - first) % lanes;
  code.loop(first, tail, lanes,
            [&](const Val& at) { emitter.withLanes({column, at, lanes}, element); });
  code.when(tail < stop, [&] {
    const Val mask = code.iota(lanes, DType::I32) < code.cast(stop - tail, DType::I32);
    emitter.withLanes({column, tail, lanes, mask}, element);
  });
}

using ColumnEmitter = std::function<void(Emitter&, const Number& begin, const Number& end)>;

/// For a loop that may store to an element twice. Threads share out those of its outermost
/// variables that keep their elements apart, or else strips of columns that do, and all else goes
/// in order.
Work planInOrder(const Kernel& kernel, const lowering::LoopKernel& loop, const Index& rows,
                 const Sym& column, const Sym& cyclesPerRow, const ColumnEmitter& emitColumns) {
  const Index apart = digitsOf(loop.target, rows);
  size_t shared = 0;
  while (shared < rows.size() && std::ranges::count(apart, rows[shared]) > 0) ++shared;
  const Sym cycles = cyclesPerRow * product(lowering::sliceOf(kernel.extents, shared, rows.size()));
  const Sym columns = extentOf(column);
  const auto emitRows = [=](Emitter& emitter, const Number& begin, const Number& end) {
    const std::function<void(size_t)> nest = [&](size_t d) {
      if (d == rows.size()) return emitColumns(emitter, begin, end);
      emitter.forEach(rows[d], 0, emitter.index(extentOf(rows[d])), [&] { nest(d + 1); });
    };
    nest(shared);
  };
  Work work = workOver(lowering::sliceOf(rows, 0, shared), cycles,
                       [=](Emitter& emitter) { emitRows(emitter, 0, emitter.index(columns)); });
  if (shared == 0 && columns.hint() >= 2 * kStrip && !digitsOf(loop.target, {column}).empty()) {
    work.units = {ceilDiv(columns, kStrip)};
    work.cyclesPerUnit = floorDiv(cycles, max(work.units[0], 1));
    work.emit = [=](Emitter& emitter, const auto& /*outer*/, const Val& begin, const Val& end) {
      emitRows(emitter, begin * kStrip, minimum(end * kStrip, emitter.index(columns)));
    };
  }
  work.units[0] = work.units[0] * less(0, product(kernel.extents));
  return work;
}

}  // namespace

Work planWork(const Kernel& kernel, const lowering::LoopKernel& loop, const Target& target) {
  Index rows = indexOver(kernel.extents);
  const Sym column = rows.empty() ? 0 : rows.back();
  if (!rows.empty()) rows.pop_back();
  const Sym columns = extentOf(column);
  const int lanes = chooseLanes(loop, column, target);
  const std::vector<Segment> segments =
      lanes > 1 ? linearSegments(loop, column, target) : std::vector<Segment>();
  const auto emitColumns = [=, &loop](Emitter& emitter, const Number& begin, const Number& end) {
    if (loop.target->op == Op::Let) emitter.hoist(loop.target->operands[0]);
    emitter.hoist(loop.value);
    for (const Segment& segment : segments)
      emitSegment(emitter, segment, column, lanes, begin, end);
    if (!segments.empty()) return;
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
    const Sym cycles = ceilDiv(operationsPerRow(loop.value, column, columns), lanes);
    return planInOrder(kernel, loop, rows, column, cycles, emitColumns);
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
