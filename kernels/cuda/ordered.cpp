// Scans and sorts. A block takes a row; but a scan that is short, lies across memory or is not
// associative is left to one thread.
#include <algorithm>
#include <array>

#include "kernels/codegen/rows.h"
#include "kernels/cuda/grid.h"
#include "lowering/indexing.h"

namespace aotc::kernels::cuda {
namespace {

int threadsFor(const Sym& items) {
  const int64_t likely =
      items.constant() ? items.hint() : std::max<int64_t>(items.hint(), kBlockThreads);
  return std::max(lanesFor(likely, 1024), kWarp);
}

bool isAssociative(Op op) {
  constexpr std::array kOperators = {Op::Add, Op::Mul, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor};
  return std::ranges::count(kOperators, op) > 0;
}

/// Goes through the row a block's length at a time. Each warp scans its own elements, and then
/// takes in the totals of those before it.
void emitBlockScan(Emitter& emitter, const lowering::ScanKernel& scan, const Expr& term,
                   const Sym& column, int threads) {
  Code& code = emitter.code();
  const auto combine = [&](const Val& a, const Val& b) {
    return code.apply(scan.step->op, {a, b});
  };
  const Val length = emitter.index(extentOf(column));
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
  code.loop(0, length, threads, [&](const Val& first) {
    emitter.scoped([&] {
      // What lies past the end affects only what is not stored.
      const Val position = first + code.cast(threadIndex(code), DType::I64);
      emitter.bind(column, minimum(position, length - 1));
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
      code.when(position < length, [&] { emitter.store(scan.target, result); });
      carried.set(combine(carried.get(), code.load(totals + (threads / kWarp - 1))));
      barrier(code);
    });
  });
}

/// A bitonic network, on the positions in the memory of the result. In this form of it every
/// exchange moves the lesser down, so those with a place past the end can be left out.
void emitSort(Emitter& emitter, const lowering::ArgsortKernel& sort, const Sym& column,
              int threads) {
  Code& code = emitter.code();
  SortedRow row(emitter, sort, column);
  const Val length = emitter.index(extentOf(column));
  const Val thread = code.cast(threadIndex(code), DType::I64);
  code.loop(thread, length, threads, [&](const Val& i) { row.put(i, i); });
  Var merged(code.integer(1));
  Var distance(code.integer(1));
  code.loopWhile([&] { return merged.get() < length; },
                 [&] {
                   barrier(code);
                   const Val apart = distance.get();
                   const Val flipped = select(eq(apart, merged.get()), apart * 2 - 1, apart);
                   code.loop(thread, divideUp(length + apart, 2), threads, [&](const Val& pair) {
                     const Val low = pair + (pair & (0 - apart));
                     const Val high = code.apply(Op::Xor, {low, flipped});
                     code.when(high < length, [&] {
                       const Val first = row.get(low);
                       const Val second = row.get(high);
                       code.when(row.precedes(second, first), [&] {
                         row.put(low, second);
                         row.put(high, first);
                       });
                     });
                   });
                   merged.set(select(eq(apart, 1), merged.get() * 2, merged.get()));
                   distance.set(select(eq(apart, 1), merged.get(), apart / 2));
                 });
}

Grid blocksOverRows(const Kernel& kernel, int threads, std::function<void(Emitter&)> body) {
  const Index rows = rowsOf(kernel);
  return {product(extentsOf(rows)), threads, [rows, body = std::move(body)](Emitter& emitter) {
            bindAll(emitter, rows, blockIndex(emitter.code()));
            body(emitter);
          }};
}

}  // namespace

Grid planGrid(const Kernel& kernel, const lowering::ScanKernel& scan) {
  constexpr int64_t kManyRows = 4096;
  const Sym column = indexOver(kernel.extents).back();
  const std::optional<Expr> term = termOf(scan.step);
  const bool liesAcross =
      !isDense(scan.target, column) && product(extentsOf(rowsOf(kernel))).hint() >= kManyRows;
  if (!term || !isAssociative(scan.step->op) || extentOf(column).bounds().max < kWarp ||
      liesAcross) {
    return threadsOver(rowsOf(kernel),
                       [&scan, column](Emitter& emitter) { scanInOrder(emitter, scan, column); });
  }
  const int threads = threadsFor(extentOf(column));
  return blocksOverRows(kernel, threads, [=, &scan](Emitter& emitter) {
    emitBlockScan(emitter, scan, *term, column, threads);
  });
}

Grid planGrid(const Kernel& kernel, const lowering::ArgsortKernel& sort) {
  const Sym column = indexOver(kernel.extents).back();
  const int threads = threadsFor(floorDiv(extentOf(column), 2));
  return blocksOverRows(kernel, threads,
                        [=, &sort](Emitter& emitter) { emitSort(emitter, sort, column, threads); });
}

}  // namespace aotc::kernels::cuda
