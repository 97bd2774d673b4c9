// Scans. A block takes a row, or one of its segments; but a scan that is short, lies across memory
// or is not associative is left to one thread.
#include <algorithm>

#include "kernels/codegen/rows.h"
#include "kernels/cuda/grid.h"
#include "lowering/indexing.h"
#include "lowering/scans.h"

namespace aotc::kernels::cuda {
namespace {

/// The running totals of a vector's lanes.
Val scanLanes(Op op, Val x) {
  Code& code = *x.code;
  for (int distance = 1; distance < x.lanes; distance *= 2) {
    std::vector<int> below(x.lanes);
    for (int i = 0; i < x.lanes; ++i) below[i] = std::max(i - distance, 0);
    x = select(distance <= code.iota(x.lanes, DType::I32),
               code.apply(op, {code.shuffle(x, x, below), x}), x);
  }
  return x;
}

/// Goes through the vectors of [begin, end), a block's worth at a time. Each thread scans its own,
/// each warp its threads' totals, and the first warp those of the warps.
void emitBlockScan(Emitter& emitter, const lowering::ScanKernel& scan, const Expr& term,
                   const Sym& vector, const Val& begin, const Val& end, int threads) {
  Code& code = emitter.code();
  const auto combine = [&](const Val& a, const Val& b) {
    return code.apply(scan.step->op, {a, b});
  };
  const int width = emitter.lanes().count;
  const Val lane = threadIndex(code) % kWarp;
  const Val warp = threadIndex(code) / kWarp;
  const Val totals = code.sharedArray(term.dtype(), threads / kWarp);
  Var carried(emitter.value(scan.initial));
  code.loop(begin, end, threads, [&](const Val& first) {
    emitter.scoped([&] {
      // What lies past the end affects only what is not stored.
      const Val position = first + code.cast(threadIndex(code), DType::I64);
      emitter.bind(vector, minimum(position, end - 1));
      const Val own = scanLanes(scan.step->op, code.splat(emitter.value(term), width));
      const Val inWarp = scanWarp(code.lane(own, code.integer(width - 1)), combine);
      code.when(eq(lane, kWarp - 1), [&] { code.store(totals + warp, inWarp); });
      barrier(code);
      code.when(eq(warp, 0), [&] {
        const Val isTotal = lane < threads / kWarp;
        Var total(inWarp);
        code.when(isTotal, [&] { total.set(code.load(totals + lane)); });
        const Val running = scanWarp(total.get(), combine, threads / kWarp);
        code.when(isTotal, [&] { code.store(totals + lane, running); });
      });
      barrier(code);
      Val before = carried.get();
      before = select(0 < warp, combine(before, code.load(totals + maximum(warp - 1, 0))), before);
      before = select(0 < lane, combine(before, fromBelow(inWarp, 1)), before);
      emitter.bind(accumulator(term.dtype()), combine(before, own));
      const Val result = emitter.value(cast(accumulator(term.dtype()), scan.target.dtype()));
      code.when(position < end, [&] { emitter.store(scan.target, result); });
      carried.set(combine(carried.get(), code.load(totals + (threads / kWarp - 1))));
      barrier(code);
    });
  });
}

}  // namespace

Grid planGrid(const Kernel& kernel, const lowering::ScanKernel& whole) {
  constexpr int64_t kManyRows = 4096;
  const Sym column = indexOver(kernel.extents).back();
  lowering::ScanKernel scan = whole;
  Index rows = rowsOf(kernel);
  Sym longest = extentOf(column);
  Sym begin = 0;
  const std::optional<lowering::Segments> segments = lowering::Segments::match(scan.step, column);
  if (segments) {
    const Sym segment = spareVariable(0, ceilDiv(longest, segments->length));
    rows.insert(rows.begin(), segment);
    longest = segments->length;
    begin = segment * longest;
    scan.initial = substituted(segments->start, column, begin);
    scan.step = segments->step;
  }
  const Sym end = min(begin + longest, extentOf(column));

  const std::optional<Expr> term = lowering::associativeTerm(scan.step);
  const bool liesAcross =
      !isDense(scan.target, column) && product(extentsOf(rows)).hint() >= kManyRows;
  if (!term || longest.bounds().max < kWarp || liesAcross) {
    return threadsOver(rows, [=](Emitter& emitter) {
      scanInOrder(emitter, scan, column, emitter.index(begin), emitter.index(end));
    });
  }
  int lanes = isDense(scan.target, column) ? chooseLanes({scan.target, *term}, column) : 1;
  while (lanes > 1 && (mod(longest, lanes) != 0 || longest.hint() < kWarp * lanes)) lanes /= 2;
  const Sym vector = spareVariable(1, floorDiv(extentOf(column), lanes));
  const Sym element = vector * lanes + laneVariable(lanes);
  scan.target = substituted(scan.target, column, element);
  const int threads = threadsFor(floorDiv(longest, lanes));
  return blocksOver(
      rows, threads, [=, term = substituted(*term, column, element)](Emitter& emitter) {
        emitter.withLanes({laneVariable(lanes), emitter.code().integer(0), lanes}, [&] {
          emitBlockScan(emitter, scan, term, vector, emitter.index(begin) / lanes,
                        emitter.index(end) / lanes, threads);
        });
      });
}

}  // namespace aotc::kernels::cuda
