// Scans. Each row is gone through in order, so several go at once: across a vector's lanes, or one
// beside the other, which hides the latency of a step.
#include <algorithm>

#include "kernels/codegen/element.h"
#include "kernels/codegen/rows.h"
#include "kernels/cpu/work.h"
#include "lowering/indexing.h"
#include "lowering/inlining.h"

namespace aotc::kernels {
namespace {

constexpr int64_t kInterleavedRows = 4;
/// A larger step is worth gathering and scattering its elements.
constexpr int kLargestScalarStep = 24;

/// The work for `count` of the rows `rows[d]` at a time. `body` gets the first of them.
Work workOverGroups(Index rows, size_t d, int64_t count, const Sym& cycles,
                    const std::function<void(Emitter&, const Val&)>& body) {
  const Sym group = Sym::variable(rows[d].atom()->id, ceilDiv(extentOf(rows[d]), count));
  rows[d] = group;
  return workOver(rows, cycles,
                  [=](Emitter& emitter) { body(emitter, emitter.index(group) * count); });
}

/// The last row stands in for any beyond it. Since the result may take an operand's memory, all
/// rows are read before any is written.
void scanInterleaved(Emitter& emitter, const lowering::ScanKernel& scan, const Sym& row,
                     const Val& first, const Sym& column) {
  std::vector<Val> positions;
  std::vector<Var> carried;
  for (int64_t r = 0; r < kInterleavedRows; ++r) {
    positions.push_back(minimum(first + r, emitter.index(extentOf(row)) - 1));
    carried.emplace_back(emitter.value(scan.initial));
  }
  const auto forEachRow = [&](const std::function<void(int64_t)>& body) {
    for (int64_t r = 0; r < kInterleavedRows; ++r) {
      emitter.scoped([&] {
        emitter.bind(row, positions[r]);
        emitter.bind(accumulator(scan.initial.dtype()), carried[r].get());
        body(r);
      });
    }
  };
  const Expr stored = cast(accumulator(scan.initial.dtype()), scan.target.dtype());
  emitter.forEach(column, 0, emitter.index(extentOf(column)), [&] {
    forEachRow([&](int64_t r) { carried[r].set(emitter.value(scan.step)); });
    forEachRow([&](int64_t /*r*/) { emitter.store(scan.target, emitter.value(stored)); });
  });
}

}  // namespace

Work planWork(const Kernel& kernel, const lowering::ScanKernel& scan, const Target& target) {
  const Sym column = indexOver(kernel.extents).back();
  const Index rows = rowsOf(kernel);
  const int size = lowering::sizeOf(scan.step);
  const Sym cycles = kernel.extents.back() * std::max(size, 4);
  const auto innermost =
      std::find_if(rows.rbegin(), rows.rend(), [](const Sym& row) { return row != 0; });
  if (innermost == rows.rend() || extentOf(*innermost).hint() < 2 * kInterleavedRows) {
    return workOver(rows, cycles,
                    [&scan, column](Emitter& emitter) { scanInOrder(emitter, scan, column); });
  }
  const Sym row = *innermost;
  const size_t d = row.atom()->id;
  const bool liesAcross = isDense(scan.target, row);
  if (!liesAcross && size <= kLargestScalarStep) {
    return workOverGroups(rows, d, kInterleavedRows, cycles,
                          [=, &scan](Emitter& emitter, const Val& first) {
                            scanInterleaved(emitter, scan, row, first, column);
                          });
  }
  const bool isCheap = size <= kLargestScalarStep;
  const int lanes = lanesFor(extentOf(row), target.floatLanes() * (isCheap ? 4 : 1));
  return workOverGroups(rows, d, lanes, cycles, [=, &scan](Emitter& emitter, const Val& first) {
    const Sym extent = extentOf(row);
    emitter.forLanes(row, first, minimum(first + lanes, emitter.index(extent)), lanes,
                     mod(extent, lanes).constant(), [&] { scanInOrder(emitter, scan, column); });
  });
}

}  // namespace aotc::kernels
