#include "lowering/contraction.h"

#include <algorithm>
#include <array>

namespace aotc::lowering {
namespace {

/// The panel width, in floats, that wastes least. It is a multiple of a cache line, and so suits
/// every vector width. Narrow panels keep fewer accumulators busy, which counts against them.
int64_t choosePanel(const Sym& columns) {
  struct Candidate {
    int64_t width;
    int64_t costPerColumn;
  };
  constexpr std::array<Candidate, 5> kCandidates = {
      {{64, 100}, {80, 104}, {48, 104}, {32, 115}, {16, 160}}};
  if (!columns.constant()) return kCandidates[0].width;
  return std::ranges::min(kCandidates, {},
                          [&](const Candidate& c) {
                            return ceilDiv(columns, c.width).hint() * c.width * c.costPerColumn;
                          })
      .width;
}

}  // namespace

Tensor emitGemm(Builder& builder, const Contraction& c) {
  const int64_t panel = choosePanel(c.result.back());
  Shape packedShape;
  Shape batchAxes;
  for (const int axis : c.batch) {
    packedShape.push_back(c.result[axis]);
    batchAxes.emplace_back(axis);
  }
  packedShape.push_back(ceilDiv(c.result.back(), panel));
  packedShape = concat(concat(packedShape, c.depth), {panel});
  const Tensor packed =
      builder.stored(packedShape, rowMajor(packedShape.size()), [&](const Index& i) {
        const size_t batchRank = c.batch.size();
        Index at(c.result.size());
        for (size_t d = 0; d < batchRank; ++d) at[c.batch[d]] = i[d];
        at.back() = i[batchRank] * panel + i.back();
        return guarded(less(at.back(), c.result.back()),
                       c.rhs(at, sliceOf(i, batchRank + 1, i.size() - 1)), 0);
      });

  const Shape extents = concat(c.result, c.depth);
  const Index i = indexOver(extents);
  const size_t rank = c.result.size();
  return builder.emit(prim::kGemm,
                      {{"extents", listOf(extents)},
                       {"rank", {Sym(static_cast<int64_t>(rank))}},
                       {"batch", listOf(batchAxes)},
                       {"lhs", {c.lhs(sliceOf(i, 0, rank), sliceOf(i, rank, i.size()))}},
                       {"rhs", {packed.value}},
                       {"panel", {Sym(panel)}},
                       {"epilogue", {accumulator(DType::F32)}}},
                      DType::F32, c.result);
}

}  // namespace aotc::lowering
