#include "kernels/cuda/attention.h"

#include <numeric>

#include "kernels/codegen/math.h"

namespace aotc::kernels::cuda {

namespace {

using Axes = lowering::AttentionKernel;

/// Whether it is one, perhaps at a position that is looked up.
bool isLoad(const Expr& x) { return x->op == Op::Let ? isLoad(x->operands[1]) : x->op == Op::Load; }

}  // namespace

Shape AttentionBlock::blocks(const Kernel& kernel, const lowering::AttentionKernel& attention,
                             const Tiling& tiling) {
  const Shape& extents = kernel.extents;
  return {extents[Axes::kBatch], extents[Axes::kHead], attention.splits,
          ceilDiv(extents[Axes::kQuery], tiling.queries)};
}

AttentionBlock::AttentionBlock(Emitter& emitter, const Kernel& kernel,
                               const lowering::AttentionKernel& attention, const Tiling& tiling)
    : emitter_(emitter),
      code_(emitter.code()),
      attention_(attention),
      tiling_(tiling),
      variables_(indexOver(kernel.extents)) {
  const Shape shape = blocks(kernel, attention, tiling);
  const std::vector<Val> at = unflatten(emitter, blockIndex(code_), shape);
  emitter.bind(variables_[Axes::kBatch], at[0]);
  emitter.bind(variables_[Axes::kHead], at[1]);
  emitter.value(attention.scale);
  split_ = code_.cast(at[2], DType::I64);
  // Under a causal mask the last queries have the most to do, so they start first.
  firstQuery_ = (emitter.index(shape[3]) - 1 - code_.cast(at[3], DType::I64)) * tiling.queries;
  queryCount_ = emitter.value(attention.queryCount);
  code_.when(~hasQuery(firstQuery_), [&] { code_.leave(); });
  const Val keys = maximum(visibleTo(firstQuery_ + (tiling.queries - 1)), 0);
  const Val oldest = hiddenFrom(firstQuery_);
  const Val tiles = divideUp(keys - oldest, tiling.keys);
  const Val run = divideUp(tiles, emitter.index(attention.splits)) * tiling.keys;
  firstKey_ = oldest + split_ * run;
  endKey_ = minimum(firstKey_ + run, keys);
}

Val AttentionBlock::visibleTo(const Val& query) const {
  return emitter_.valueAt(attention_.visible, variables_[Axes::kQuery],
                          minimum(query, queryCount_ - 1));
}

Val AttentionBlock::hiddenFrom(const Val& query) const {
  if (!attention_.hidden) return code_.integer(0);
  return emitter_.valueAt(*attention_.hidden, variables_[Axes::kQuery],
                          minimum(query, queryCount_ - 1));
}

AttentionBlock::Query AttentionBlock::query(const Val& position) const {
  return {position, hiddenFrom(position), minimum(visibleTo(position), endKey_)};
}

void AttentionBlock::stageQueries(const Staged& into) {
  stage(attention_.query, Axes::kQuery, Axes::kDepth, firstQuery_, tiling_.queries, into);
}

void AttentionBlock::stageKeys(const Staged& into, const Val& first) {
  stage(attention_.key, Axes::kKey, Axes::kDepth, first, tiling_.keys, into);
}

void AttentionBlock::stageValues(const Staged& into, const Val& first) {
  stage(attention_.value, Axes::kKey, Axes::kValueDepth, first, tiling_.keys, into);
}

void AttentionBlock::await() {
  finishCopies(code_);
  barrier(code_);
}

void AttentionBlock::stage(const Expr& element, size_t rowAxis, size_t depthAxis, const Val& first,
                           int rows, const Staged& into) {
  const int size = byteSize(element.dtype());
  const int64_t depth = extentOf(variables_[depthAxis]).hint();
  const auto lanes = static_cast<int>(std::gcd(depth, 16 / size));
  const Sym vector = spareVariable(0, depth / lanes);
  const Expr own =
      substituted(element, variables_[depthAxis], vector * lanes + laneVariable(lanes));
  const int64_t across = into.width / lanes;
  const Val end = rowAxis == Axes::kKey ? endKey_ : queryCount_;
  code_.loop(threadIndex(code_), rows * across, kThreads, [&](const Val& i) {
    emitter_.withLanes({laneVariable(lanes), code_.integer(0), lanes}, [&] {
      const Val row = first + code_.cast(i / across, DType::I64);
      const Val column = i % across + into.firstColumn / lanes;
      const Val isWanted = (row < end) & (column < depth / lanes);
      const Val place =
          (into.memory + (i / across * into.pitch + i % across * lanes)).alignedTo(lanes * size);
      emitter_.bind(variables_[rowAxis], minimum(row, end - 1));
      emitter_.bind(vector, minimum(column, depth / lanes - 1));
      const auto throughRegisters = [&] {
        const Val bits = code_.bitcast(emitter_.value(own), size == 2 ? DType::U16 : DType::U32);
        code_.store(place, code_.splat(select(isWanted, bits, 0), lanes));
      };
      if (!isLoad(own)) return throughRegisters();
      emitter_.withAddress(own, [&](const Val& source) {
        source.alignment == 16 ? startCopy(place, source, isWanted) : throughRegisters();
      });
    });
  });
}

Val AttentionBlock::score(const Val& product, const Query& query, const Val& key) {
  Val result = product * emitter_.value(attention_.scale);
  if (attention_.cap) {
    emitter_.scoped([&] {
      emitter_.bind(accumulator(DType::F32), result);
      result = emitter_.value(capped(accumulator(DType::F32), *attention_.cap));
    });
  }
  if (attention_.bias != constant(DType::F32, 0)) {
    emitter_.scoped([&] {
      emitter_.bind(variables_[Axes::kQuery], minimum(query.position, queryCount_ - 1));
      emitter_.bind(variables_[Axes::kKey], minimum(key, endKey_ - 1));
      result = result + emitter_.value(attention_.bias);
    });
  }
  const Val isSeen = key < query.endKey;
  return select(attention_.hidden ? isSeen & (query.firstKey <= key) : isSeen, result,
                code_.real(-HUGE_VAL));
}

void AttentionBlock::finish(const Val& query, const Val& peak, const Val& weight,
                            const std::function<void(const Store&)>& body) {
  const int64_t depth = extentOf(variables_[Axes::kValueDepth]).hint();
  const DType dtype = attention_.target.dtype();
  const bool isSplit = attention_.splits != 1;
  const auto storeRow = [&](Val row) {
    if (isSplit) row = row + split_ * (depth + 2);
    // A sink is one more key of the first run.
    Val top = peak;
    Val total = weight;
    Val fading = code_.real(1);
    if (attention_.sink) {
      const Val sink =
          select(eq(split_, 0), emitter_.value(*attention_.sink), code_.real(-HUGE_VAL));
      top = quickMax(peak, sink);
      fading = quickExp(peak - shiftFor(top));
      total = weight * fading + quickExp(sink - shiftFor(top));
    }
    const Val factor = isSplit ? fading : select(eq(total, 0), 0, fading / total);
    body([&](const Val& column, const std::vector<Val>& sums) {
      if (isSplit) {
        code_.when(eq(column, 0), [&] {
          code_.store(row + depth, top);
          code_.store(row + (depth + 1), total);
        });
      }
      if (isHalf(dtype) && sums.size() == 2 && depth % 2 == 0) {
        const Val pair = packHalves(sums[0] * factor, sums[1] * factor, dtype);
        return code_.when(column < depth,
                          [&] { code_.store((row + column).as(DType::U32), pair); });
      }
      for (int i = 0; i < std::ssize(sums); ++i) {
        code_.when(column + i < depth,
                   [&] { code_.store(row + column + i, code_.cast(sums[i] * factor, dtype)); });
      }
    });
  };
  code_.when(hasQuery(query), [&] {
    emitter_.scoped([&] {
      emitter_.bind(variables_[Axes::kQuery], query);
      emitter_.withAddress(substituted(attention_.target, variables_[Axes::kValueDepth], 0),
                           storeRow);
    });
  });
}

Grid planGrid(const Kernel& kernel, const lowering::AttentionKernel& attention) {
  return isHalf(attention.query.dtype()) ? planHalfAttention(kernel, attention)
                                         : planFloatAttention(kernel, attention);
}

}  // namespace aotc::kernels::cuda
