#include "lowering/cuda/attention.h"

#include <cmath>

#include "lowering/direct.h"
#include "lowering/ops/fused_attention.h"

namespace aotc::lowering {
namespace {

/// A block takes this many queries of a head, so with no more there is one block for each head.
constexpr int64_t kFewQueries = 32;
constexpr int64_t kEnoughBlocks = 256;
constexpr int64_t kKeysInRun = 128;

/// Decoding has too few queries to fill a GPU, unless blocks share out the keys as well.
Sym chooseSplits(const Shape& domain) {
  const Sym& keys = domain[prim::Attention::kKey];
  const Sym heads = domain[prim::Attention::kBatch] * domain[prim::Attention::kHead];
  if (domain[prim::Attention::kQuery].bounds().max > kFewQueries ||
      keys.bounds().max <= 2 * kKeysInRun) {
    return 1;
  }
  return max(min(ceilDiv(keys, kKeysInRun), floorDiv(kEnoughBlocks, max(heads, 1))), 1);
}

Tensor combineRuns(const Tensor& runs) {
  Builder& builder = *runs.builder;
  const Shape rows = sliceOf(runs.shape, 0, runs.rank() - 2);
  const Sym depth = runs.size(-1) - 2;
  const auto field = [&](const Index& i, const Index& run, const Sym& at) {
    return runs(concat(without(i, rows.size()), {run[0], at}));
  };
  return builder.compute(concat(rows, {depth}), [&](const Index& i) {
    const Expr peak =
        reduce(Op::Max, {runs.size(-2)}, [&](const Index& run) { return field(i, run, depth); });
    const auto total = [&](const Sym& at) {
      return reduce(Op::Add, {runs.size(-2)}, [&](const Index& run) {
        return field(i, run, at) * exp(field(i, run, depth) - select(eq(peak, -HUGE_VAL), 0, peak));
      });
    };
    const Expr weight = total(depth + 1);
    return select(eq(weight, 0), 0, total(i.back()) / weight);
  });
}

}  // namespace

void selectCudaAttention(Builder& builder, const Node& node) {
  prim::Attention own = node.as<prim::Attention>();
  if (!suitsFusedAttention(own.extents[prim::Attention::kDepth]) ||
      !suitsFusedAttention(own.extents[prim::Attention::kValueDepth])) {
    own.operands = DType::F32;  // Only that kernel takes a head in slices.
  }
  for (Expr* operand : {&own.query, &own.key, &own.value}) *operand = cast(*operand, own.operands);
  own.splits = chooseSplits(own.extents);
  const Shape shape = builder.graph()[node.results[0]].shape;
  const Shape runs = concat(without(shape, shape.size() - 1), {own.splits, shape.back() + 2});
  const Tensor result = own.splits == 1 ? builder.emit(own, own.operands, shape)
                                        : combineRuns(builder.emit(own, DType::F32, runs));
  define(builder, node, [&](const Index& i) { return cast(result(i), DType::F32); });
}

}  // namespace aotc::lowering
