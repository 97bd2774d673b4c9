// Scans. A block takes a row, or one of its segments; but a scan that is short, lies across memory
// or is not associative is left to one thread.
#include "kernels/codegen/rows.h"
#include "kernels/cuda/grid.h"
#include "lowering/indexing.h"
#include "lowering/scans.h"

namespace aotc::kernels::cuda {
namespace {

/// Goes through the row a block's length at a time. Each warp scans its own elements, and then
/// takes in the totals of those before it.
void emitBlockScan(Emitter& emitter, const lowering::ScanKernel& scan, const Expr& term,
                   const Sym& column, const Val& begin, const Val& end, int threads) {
  Code& code = emitter.code();
  const auto combine = [&](const Val& a, const Val& b) {
    return code.apply(scan.step->op, {a, b});
  };
  const Val lane = threadIndex(code) % kWarp;
  const Val warp = threadIndex(code) / kWarp;
  const Val totals = code.sharedArray(term.dtype(), threads / kWarp);
  const auto scanWarp = [&](Val x, int width) {
    for (int distance = 1; distance < width; distance *= 2) {
      x = select(distance <= lane, combine(fromBelow(x, distance), x), x);
    }
    return x;
  };
  Var carried(emitter.value(scan.initial));
  code.loop(begin, end, threads, [&](const Val& first) {
    emitter.scoped([&] {
      // What lies past the end affects only what is not stored.
      const Val position = first + code.cast(threadIndex(code), DType::I64);
      emitter.bind(column, minimum(position, end - 1));
      const Val own = scanWarp(emitter.value(term), kWarp);
      code.when(eq(lane, kWarp - 1), [&] { code.store(totals + warp, own); });
      barrier(code);
      code.when(eq(warp, 0), [&] {
        const Val isTotal = lane < threads / kWarp;
        Var total(own);
        code.when(isTotal, [&] { total.set(code.load(totals + lane)); });
        const Val running = scanWarp(total.get(), threads / kWarp);
        code.when(isTotal, [&] { code.store(totals + lane, running); });
      });
      barrier(code);
      const Val before = combine(carried.get(), code.load(totals + maximum(warp - 1, 0)));
      emitter.bind(accumulator(term.dtype()),
                   combine(select(0 < warp, before, carried.get()), own));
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
  const int threads = threadsFor(longest);
  return blocksOver(rows, threads, [=](Emitter& emitter) {
    emitBlockScan(emitter, scan, *term, column, emitter.index(begin), emitter.index(end), threads);
  });
}

}  // namespace aotc::kernels::cuda
