#include "kernels/cuda/attention.h"

#include <algorithm>
#include <numeric>

#include "kernels/codegen/math.h"

namespace aotc::kernels::cuda {

namespace {

using Axes = lowering::AttentionKernel;

/// Whether it is one, perhaps at a position that is looked up.
bool isLoad(const Expr& x) { return x->op == Op::Let ? isLoad(x->operands[1]) : x->op == Op::Load; }

/// What is subtracted from the scores, given their peak so far.
Val shiftFor(const Val& peak) { return select(eq(peak, peak.code->real(-HUGE_VAL)), 0, peak); }

}  // namespace

int64_t AttentionBlock::recordLength(const Kernel& kernel) {
  return kernel.extents[Axes::kValueDepth].hint() + 2;
}

AttentionBlock::AttentionBlock(Emitter& emitter, const Kernel& kernel,
                               const lowering::AttentionKernel& attention, const Tiling& tiling,
                               const Place& place)
    : emitter_(emitter),
      code_(emitter.code()),
      kernel_(kernel),
      attention_(attention),
      tiling_(tiling),
      place_(place),
      variables_(indexOver(kernel.extents)),
      queryCount_(emitter.value(attention.queryCount)),
      runs_(code_.integer(1)),
      firstKey_(hiddenFrom(place.firstQuery)),
      endKey_(maximum(visibleTo(place.firstQuery + (tiling.queries - 1)), 0)) {
  emitter.value(attention.scale);
  const Expr& scale = attention.scale;
  if (scale->op == Op::Constant && scale->real > 0 && scale->real <= 1 && !attention.cap &&
      !hasBias())
    lateScale_ = scale->real;
  if (place.splits.known() == 1) return;
  const Val keys = maximum(endKey_ - firstKey_, 1);
  const Val splits = select(keys <= kShortestSplit, 1, place.splits);
  const Val run = divideUp(divideUp(keys, tiling.keys), splits) * tiling.keys;
  runs_ = divideUp(keys, run);
  firstKey_ = firstKey_ + place.split * run;
  endKey_ = minimum(firstKey_ + run, endKey_);
}

Val AttentionBlock::narrowed(const Val& position, size_t axis) const {
  return kernel_.extents[axis].bounds().max < 1 << 30 ? code_.cast(position, DType::I32) : position;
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
  stage(attention_.query, Axes::kQuery, Axes::kDepth, firstQuery(), tiling_.queries, into);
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
  const Val count = code_.cast(minimum(end - first, rows), DType::I32);
  const Val start = narrowed(first, rowAxis);
  const auto copy = [&](const Val& row, const Val& offset) {
    emitter_.withLanes({laneVariable(lanes), code_.integer(0), lanes}, [&] {
      const Val column = offset + into.firstColumn / lanes;
      const Val isWanted = (row < count) & (column < depth / lanes);
      const Val place = (into.memory + (row * into.pitch + offset * lanes)).alignedTo(lanes * size);
      emitter_.bind(variables_[rowAxis], start + code_.cast(minimum(row, count - 1), start.dtype));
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
  };
  const Val thread = threadIndex(code_);
  constexpr int kMostUnrolled = 8;
  const int64_t down = kThreads / across;
  if (!isLoad(own) || down * across != kThreads || rows % down != 0 || rows / down > kMostUnrolled)
    return code_.loop(thread, rows * across, kThreads,
                      [&](const Val& i) { copy(i / across, i % across); });
  // A thread keeps its column, so most of each address is worked out once.
  for (int64_t row = 0; row < rows; row += down) copy(thread / across + row, thread % across);
}

Val AttentionBlock::score(const Val& product) {
  if (lateScale_) return product;
  Val result = product * emitter_.value(attention_.scale);
  if (attention_.cap) {
    emitter_.scoped([&] {
      emitter_.bind(accumulator(DType::F32), result);
      result = emitter_.value(capped(accumulator(DType::F32), *attention_.cap));
    });
  }
  return result;
}

bool AttentionBlock::hasBias() const { return attention_.bias != constant(DType::F32, 0); }
bool AttentionBlock::hasBiasByQuery() const {
  return attention_.bias.uses(variables_[Axes::kQuery]);
}

Val AttentionBlock::bias(const Query& query, const Val& first, const Val& key, int count) {
  const Sym& keys = kernel_.extents[Axes::kKey];
  if (count > 1 &&
      (attention_.hidden || mod(keys, count) != 0 || !findAll(attention_.bias, Op::Let).empty())) {
    const Val left = bias(query, first, key, 1);
    const Val right = bias(query, first, key + 1, 1);
    return select(eq(code_.iota(count, DType::I32), 0), left, right);
  }
  const Sym vector = spareVariable(0, floorDiv(keys, count));
  Val result;
  emitter_.withLanes({laneVariable(count), code_.integer(0), count}, [&] {
    const Val start = narrowed(first / count, Axes::kKey);
    Val position = start + code_.cast(key / count, start.dtype);
    if (attention_.hidden || mod(keys, tiling_.keys) != 0)
      position = minimum(position, narrowed(emitter_.index(extentOf(vector) - 1), Axes::kKey));
    emitter_.bind(variables_[Axes::kQuery], minimum(query.position, queryCount_ - 1));
    emitter_.bind(vector, position);
    result = emitter_.value(
        substituted(attention_.bias, variables_[Axes::kKey], vector * count + laneVariable(count)));
  });
  return result;
}

Val AttentionBlock::Seen::masked(const Val& score, const Val& key) const {
  return select(begin ? (*begin <= key) & (key < end) : key < end, score,
                score.code->real(-HUGE_VAL));
}

AttentionBlock::Seen AttentionBlock::seenBy(const Query& query, const Val& first) const {
  const auto inTile = [&](const Val& key) {
    const Val offset = narrowed(key, Axes::kKey) - narrowed(first, Axes::kKey);
    return code_.cast(maximum(minimum(offset, tiling_.keys), 0), DType::I32);
  };
  return {attention_.hidden ? std::optional(inTile(query.firstKey)) : std::nullopt,
          inTile(query.endKey)};
}

Val AttentionBlock::share(const Val& score, const Val& peak) const {
  return quickExp(score - shiftFor(peak), lateScale_.value_or(1));
}

Val AttentionBlock::recordOf(const Val& split, const Val& query) const {
  const Val queries = minimum(emitter_.index(kernel_.extents[Axes::kQuery]), tiling_.queries);
  return place_.workspace + (split * queries + (query - firstQuery())) * recordLength(kernel_);
}

void AttentionBlock::finish(const Val& query, const Val& peak, const Val& weight,
                            const Columns& body) {
  const int64_t depth = kernel_.extents[Axes::kValueDepth].hint();
  const auto storeRecord = [&] {
    const Val record = recordOf(place_.split, query);
    code_.store(record + depth, peak);
    code_.store(record + (depth + 1), weight);
    body([&](const Val& column, const std::vector<Val>& sums) {
      for (int i = 0; i < std::ssize(sums); ++i)
        code_.when(column + i < depth, [&] { code_.store(record + (column + i), sums[i]); });
    });
  };
  code_.when(hasQuery(query), [&] {
    code_.when(
        eq(runs_, 1), [&] { storeResult(query, peak, weight, body); },
        [&] { emitter_.scoped(storeRecord); });
  });
}

void AttentionBlock::storeResult(const Val& query, const Val& peak, const Val& weight,
                                 const Columns& body) {
  const int64_t depth = kernel_.extents[Axes::kValueDepth].hint();
  const DType dtype = attention_.target.dtype();
  const auto storeRow = [&](const Val& row) {
    Val total = weight;
    Val fading = code_.real(1);
    if (attention_.sink) {
      const Val sink = emitter_.value(*attention_.sink);
      const Val scaled = peak * code_.real(lateScale_.value_or(1));
      const Val shift = shiftFor(quickMax(scaled, sink));
      fading = select(eq(scaled, shift), 1, quickExp(scaled - shift));
      total = weight * fading + quickExp(sink - shift);
    }
    const Val factor = select(eq(total, 0), 0, fading / total);
    body([&](const Val& column, const std::vector<Val>& sums) {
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
  emitter_.scoped([&] {
    emitter_.bind(variables_[Axes::kQuery], query);
    emitter_.withAddress(substituted(attention_.target, variables_[Axes::kValueDepth], 0),
                         storeRow);
  });
}

void AttentionBlock::combineRuns() {
  code_.when(1 < runs_, [&] {
    code_.when(arrivesLast(place_.counter, runs_), [&] {
      const Val warp = code_.cast(threadIndex(code_) / kWarp, DType::I64);
      const Val end = minimum(firstQuery() + tiling_.queries, queryCount_);
      code_.loop(firstQuery() + warp, end, kWarps,
                 [&](const Val& query) { emitter_.scoped([&] { combineQuery(query); }); });
    });
  });
}

// The runs are added in their own order, so it does not matter which block came last.
void AttentionBlock::combineQuery(const Val& query) {
  const int64_t depth = kernel_.extents[Axes::kValueDepth].hint();
  const Val lane = code_.cast(threadIndex(code_) % kWarp, DType::I64);
  const auto field = [&](const Val& run, const Number& at) {
    return loadPublished(recordOf(run, query) + at);
  };
  Var highest(code_.real(-HUGE_VAL));
  code_.loop(lane, runs_, kWarp,
             [&](const Val& run) { highest.set(quickMax(highest.get(), field(run, depth))); });
  const Val peak = acrossWarp(highest.get(), quickMax);
  Var weight(code_.real(0));
  std::vector<Var> sums;
  for (int64_t c = 0; c < depth; c += kWarp) sums.emplace_back(code_.real(0));
  // Several runs at once, so that their loads overlap.
  const int64_t together = std::clamp<int64_t>(16 / std::ssize(sums), 1, 8);
  code_.loop(0, runs_, together, [&](const Val& first) {
    for (int64_t i = 0; i < together; ++i) {
      const Val run = minimum(first + i, runs_ - 1);
      const Val factor = share(field(run, depth), peak);
      const auto add = [&](Var& sum, const Number& at) {
        sum.set(select(first + i < runs_, sum.get() + field(run, at) * factor, sum.get()));
      };
      add(weight, depth + 1);
      for (int64_t c = 0; c < std::ssize(sums); ++c)
        add(sums[c], minimum(lane + c * kWarp, depth - 1));
    }
  });
  storeResult(query, peak, weight.get(), [&](const Store& store) {
    for (int64_t c = 0; c < std::ssize(sums); ++c) store(lane + c * kWarp, {sums[c].get()});
  });
}

Grid planGrid(const Kernel& kernel, const lowering::AttentionKernel& attention) {
  return isHalf(attention.query.dtype()) ? planHalfAttention(kernel, attention)
                                         : planFloatAttention(kernel, attention);
}

}  // namespace aotc::kernels::cuda
