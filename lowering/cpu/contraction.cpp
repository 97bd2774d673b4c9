#include "lowering/cpu/contraction.h"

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

Tensor multiplyPacked(Builder& builder, const Contraction& c, const Tensor& packed,
                      int depthInterleave = 1) {
  const Shape extents = concat(c.result, c.depth);
  const Index i = indexOver(extents);
  const auto rank = static_cast<int>(c.result.size());
  const prim::Product product{
      .extents = extents,
      .rank = rank,
      .columns = rank - 1,
      .batch = c.batch,
      .lhs = {c.lhs(sliceOf(i, 0, rank), sliceOf(i, rank, i.size()))},
      .rhs = {.element = packed(Index(packed.rank())),
              .dtype = packed.dtype,
              .quantization = c.quantization,
              .packing = {{static_cast<int>(packed.size(-1).hint()), depthInterleave}}},
      .method = prim::Product::Method::Packed};
  return builder.emit(product, DType::F32, c.result);
}

}  // namespace

Tensor emitGemm(Builder& builder, const Contraction& c) {
  const int64_t panel = choosePanel(c.result.back());
  Shape packedShape;
  for (const int axis : c.batch) packedShape.push_back(c.result[axis]);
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

  return multiplyPacked(builder, c, packed);
}

Tensor emitGemm(const Tensor& lhs, const QuantizedWeights& weights) {
  Builder& builder = *lhs.builder;
  const size_t last = lhs.shape.size() - 1;
  const Tensor rows = builder.stored(
      with(lhs.shape, last, weights.depth()), rowMajor(last + 1),
      [&](const Index& i) { return guarded(less(i.back(), lhs.size(-1)), lhs(i), 0); });
  const Contraction c{
      .result = with(lhs.shape, last, weights.columns()),
      .depth = {weights.depth()},
      .lhs = [&](const Index& i, const Index& k) { return rows(with(i, last, k[0])); },
      .rhs = [&](const Index& i, const Index& k) { return weights.byte(k[0], i.back()); },
      .quantization = weights.quantization()};
  if (!weights.isGrouped()) {
    const Tensor sums = emitGemm(builder, c);
    return builder.compute(sums.shape,
                           [&](const Index& i) { return sums(i) * weights.scale(i.back()); });
  }
  const int64_t panel = choosePanel(weights.columns());
  const Shape shape = {ceilDiv(weights.columns(), panel),
                       floorDiv(weights.depth(), Int4Packing::kGroup),
                       1 + Int4Packing::kWordsInGroup, panel};
  const Tensor packed = builder.stored(shape, rowMajor(shape.size()), [&](const Index& i) {
    const Sym column = i[0] * panel + i[3];
    return guarded(less(column, weights.columns()),
                   guarded(equal(i[2], 0), weights.header(i[1], column),
                           weights.word(i[1], max(i[2] - 1, 0), column)),
                   0);
  });
  return multiplyPacked(builder, c, packed, Int4Packing::kInWord);
}

}  // namespace aotc::lowering
