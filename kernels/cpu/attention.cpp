// Attention that never stores the score matrix. A thread packs a block of one head's keys and
// values on its stack, and takes a few queries at a time through scores, softmax and values,
// rescaling what earlier blocks gave whenever a row's greatest score rises. Blocks start at
// multiples of their length, and an unseen key adds exactly zero, so no query affects another.
#include <algorithm>
#include <cmath>

#include "kernels/codegen/math.h"
#include "kernels/cpu/few_queries.h"
#include "kernels/cpu/key_blocks.h"
#include "kernels/cpu/microkernel.h"
#include "kernels/cpu/transpose.h"
#include "kernels/cpu/work.h"

namespace aotc::kernels {
namespace {

using lowering::AttentionKernel;

constexpr int kPanel = 64;
// With these the arrays stay within a task's stack.
constexpr int64_t kFloatsOfKeys = 16 * 1024;
constexpr int64_t kFloatsOfQueries = 12 * 1024;
/// A paged cache may have scales, whose rows take room too.
constexpr int64_t kFloatsOfPagedQueries = 10 * 1024;
constexpr int64_t kMostKeys = 256;
constexpr int64_t kMostQueries = 256;
/// Threads share a head's queries no finer than this, since each has to pack the keys for itself.
constexpr int64_t kTilesPerUnit = 8;

int64_t roundUp(int64_t count, int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

TileFunction tileOf(const AttentionKernel& attention, int64_t width, const Target& target) {
  const DType dtype = attention.operands;
  TileForm form{dtype, dtype, DType::F32, {static_cast<int>(width), 4 / byteSize(dtype)}};
  if (attention.isBatchInvariant && form.hasStreams()) form.order = TileForm::Order::Rising;
  return {form, target};
}

/// Whole panels, unless the heads are too deep for one.
int64_t keysPerBlock(int64_t depth) {
  const int64_t room = std::min(kMostKeys, kFloatsOfKeys / depth);
  return room - room % (room < kPanel ? kLineFloats : kPanel);
}

/// How many queries one token has, since heads that share keys count as queries. It is 0 unless
/// they may be all that there are, and are few.
int fewQueries(const Sym& queries, const AttentionKernel& attention) {
  if (attention.operands != DType::F32) return 0;
  if (!attention.isBatchInvariant && queries.bounds().max > FewQueries::kMost) return 0;
  const Sym one = queries.rewrite([](const ir::Atom& atom) {
    return atom.kind == ir::AtomKind::Symbol ? std::optional<Sym>(1) : std::nullopt;
  });
  const int64_t count = one.constant().value_or(0);
  return count <= FewQueries::kMost ? static_cast<int>(count) : 0;
}

/// The code for some queries of one head.
class Head {
 public:
  Head(Emitter& emitter, const Kernel& kernel, const AttentionKernel& attention)
      : emitter_(emitter),
        code_(emitter.code()),
        attention_(attention),
        variables_(indexOver(kernel.extents)),
        lanes_(code_.target().floatLanes()),
        inWord_(4 / byteSize(attention.operands)),
        height_(tileOf(kPanel).height()),
        few_(fewQueries(kernel.extents[AttentionKernel::kQuery], attention)),
        depth_(roundUp(kernel.extents[AttentionKernel::kDepth].hint(), inWord_)),
        paddedDepth_(roundUp(depth_, kLineFloats * inWord_)),
        valueDepth_(roundUp(kernel.extents[AttentionKernel::kValueDepth].hint(), kLineFloats)),
        keysPerBlock_(keysPerBlock(deepest())),
        queriesPerBlock_(std::min(
            kMostQueries,
            (attention.isBatchInvariant ? kFloatsOfPagedQueries : kFloatsOfQueries) / deepest())),
        tiles_(emitter.value(attention.queryCount), height_),
        queries_(code_.array(attention.operands, queriesPerBlock_ * paddedDepth_)),
        keys_(code_.array(DType::F32, keysPerBlock_ * paddedDepth_ / inWord_)),
        values_(code_.array(DType::F32, keysPerBlock_ * valueDepth_ / inWord_)),
        scores_(code_.array(DType::F32, std::max(height_, few_) * keysPerBlock_)),
        weights_(inWord_ == 1 ? scores_ : code_.array(attention.operands, height_ * keysPerBlock_)),
        results_(code_.array(DType::F32, queriesPerBlock_ * valueDepth_)),
        peaks_(code_.array(DType::F32, queriesPerBlock_)),
        totals_(code_.array(DType::F32, queriesPerBlock_)),
        newPeaks_(code_.array(DType::F32, std::max(height_, few_))),
        queryOffsets_(offsetsOfRows(paddedDepth_)),
        scoreOffsets_(offsetsOfRows(keysPerBlock_)),
        blocks_(emitter, attention, variables_, keysPerBlock_) {}

  void emit(const Val& beginTile, const Val& endTile) {
    const Val end = minimum(endTile, tiles_.count());
    const int64_t tilesPerBlock = queriesPerBlock_ / height_;
    code_.loop(beginTile, end, tilesPerBlock,
               [&](const Val& tile) { emitBlock(tile, minimum(tile + tilesPerBlock, end)); });
  }

 private:
  /// The keys, and the queries from `firstQuery` on, that the arrays hold.
  struct Block : KeyBlocks::Block {
    Val firstQuery;
    /// Each query prefetches so many of the next keys.
    Val aheadPerQuery;
  };

  int64_t deepest() const { return std::max(paddedDepth_, valueDepth_); }
  TileFunction tileOf(int64_t width) const {
    return kernels::tileOf(attention_, width, code_.target());
  }
  const Sym& variable(size_t which) const { return variables_[which]; }
  Val fill(double x) const { return code_.splat(code_.real(x), lanes_); }

  Val offsetsOfRows(int64_t stride) const {
    const Val offsets = code_.array(DType::I64, height_);
    for (int r = 0; r < height_; ++r) code_.store(offsets + r, code_.integer(r * stride));
    return offsets;
  }

  /// How many keys the queries before `endQuery` can see.
  Val visibleTo(const Val& endQuery) const {
    return emitter_.valueAt(attention_.visible, variable(AttentionKernel::kQuery), endQuery - 1);
  }

  void forQueries(const Val& begin, const Val& end, const std::function<void(const Val&)>& body) {
    code_.loop(begin, end, 1, [&](const Val& query) {
      emitter_.scoped([&] {
        emitter_.bind(variable(AttentionKernel::kQuery), query);
        body(query);
      });
    });
  }

  /// The element in every lane, and 0 in those that are masked off.
  Val padded(const Expr& element) {
    const Val vector = code_.splat(emitter_.value(element), emitter_.lanes().count);
    const Mask& mask = emitter_.lanes().mask;
    if (!mask) return vector;
    const Val number = isHalf(vector.dtype) ? code_.bitcast(vector, DType::U16) : vector;
    return code_.bitcast(select(*mask, number, 0), vector.dtype);
  }

  /// What the scores still have to be multiplied by. A query that is rounded is not scaled first,
  /// since it may have been exact.
  std::optional<Val> scaleOfScores() {
    return inWord_ == 1 ? std::nullopt : std::optional(emitter_.value(attention_.scale));
  }

  /// A function of the accumulator.
  Val applied(const Expr& function, const Val& x) {
    Val result;
    emitter_.scoped([&] {
      emitter_.bind(accumulator(DType::F32), x);
      result = emitter_.value(function);
    });
    return result;
  }

  Val exponential(const Val& x) { return applied(expOfNonPositive(accumulator(DType::F32)), x); }

  void emitBlock(const Val& beginTile, const Val& endTile) {
    const Val begin = tiles_.firstRow(beginTile);
    const Val end = tiles_.firstRow(endTile);
    forQueries(begin, end, [&](const Val& query) {
      emitter_.forLanes(variable(AttentionKernel::kDepth), lanes_, [&] {
        code_.store(queries_ + (query - begin) * paddedDepth_ + emitter_.lanes().first,
                    padded(inWord_ == 1 ? attention_.query * attention_.scale : attention_.query));
      });
      code_.store(peaks_ + (query - begin), code_.real(-HUGE_VAL));
      code_.store(totals_ + (query - begin), code_.real(0));
    });
    const Val oldest =
        attention_.hidden
            ? emitter_.valueAt(*attention_.hidden, variable(AttentionKernel::kQuery), begin)
            : code_.integer(0);
    const Val areFew = eq(end - begin, few_);
    const Val nextHead = code_.cast(eq(endTile, tiles_.count()), DType::I64);
    blocks_.forEach(oldest, visibleTo(end), nextHead, [&](const KeyBlocks::Block& keys) {
      const Block block{keys, begin, select(areFew, 0, divideUp(keys.next.count, end - begin))};
      const auto packed = [&] {
        packKeys(block);
        packValues(block);
        code_.loop(beginTile, endTile, 1, [&](const Val& tile) { emitTile(block, tile); });
      };
      few_ == 0 ? packed() : code_.when(areFew, [&] { emitFew(block); }, packed);
    });
    forQueries(begin, end, [&](const Val& query) {
      const Val total = code_.load(totals_ + (query - begin));
      Val all = total;
      if (attention_.sink) {
        const Expr share = exp(*attention_.sink - accumulator(DType::F32));
        all = total + applied(share, code_.load(peaks_ + (query - begin)));
      }
      const Val factor = 1 / all;
      emitter_.forLanes(variable(AttentionKernel::kValueDepth), lanes_, [&] {
        const Val sums = results_ + (query - begin) * valueDepth_ + emitter_.lanes().first;
        emitter_.store(attention_.target,
                       select(eq(total, 0), 0, code_.load(sums, lanes_) * factor));
      });
    });
  }

  /// The current lanes of one of the block's keys.
  Val readKey(const Block& block, const Val& which, const std::optional<Val>& ahead = {}) {
    Val result;
    blocks_.withKey(block, which, ahead, [&] { result = padded(attention_.key); });
    return result;
  }

  /// Those of `element`, which is of that key's value.
  Val readValue(const Block& block, const Val& which, const Expr& element,
                const std::optional<Val>& ahead = {}) {
    Val result;
    blocks_.withValue(block, which, ahead, [&] { result = padded(element); });
    return result;
  }

  /// Each read prefetches its like a few keys on, so that memory is never left idle.
  void emitFew(const Block& block) {
    const auto key = [&](const Val& group, int offset) {
      const Val which = group + offset;
      return readKey(block, which, blocks_.slotAhead(block, group) + offset);
    };
    const auto value = [&](const Val& group, int offset) {
      const Val which = group + offset;
      return readValue(block, which, attention_.value, blocks_.slotAhead(block, group) + offset);
    };
    const FewQueries few(emitter_, few_);
    const FewQueries::Rows scores{scores_, keysPerBlock_};
    few.score({queries_, paddedDepth_}, block.count, variable(AttentionKernel::kDepth), key,
              scores);
    softmax(block, block.firstQuery, block.firstQuery + few_, block.count);
    few.sumValues(scores, block.count, variable(AttentionKernel::kValueDepth), value,
                  {results_, valueDepth_}, block.continues);
  }

  /// The width of the block's panel that starts at `key`. The last may be narrow.
  static Val panelWidth(const Block& block, const Val& key) {
    return minimum(divideUp(block.count - key, kLineFloats) * kLineFloats, kPanel);
  }

  /// As [panel][depth][key], in words.
  void packKeys(const Block& block) {
    code_.loop(0, block.padded(), lanes_, [&](const Val& key) {
      const Val panel = key / kPanel * kPanel;
      const Val width = panelWidth(block, panel);
      emitter_.forLanes(variable(AttentionKernel::kDepth), lanes_ * inWord_, [&] {
        std::vector<Val> square(lanes_);
        for (int i = 0; i < lanes_; ++i) {
          square[i] = code_.bitcast(readKey(block, key + i), DType::F32);
        }
        transpose(code_, square);
        const Val out = keys_ + panel * (paddedDepth_ / inWord_) + (key - panel) +
                        emitter_.lanes().first / inWord_ * width;
        for (int i = 0; i < lanes_; ++i) code_.store(out + width * i, square[i]);
      });
    });
  }

  /// As [panel][key][value depth], in words.
  void packValues(const Block& block) {
    code_.loop(0, block.count, inWord_, [&](const Val& key) {
      const auto placeOf = [&](const Val& column) {
        const Val panel = column / kPanel * kPanel;
        return values_ + panel * (keysPerBlock_ / inWord_) +
               key / inWord_ * minimum(valueDepth_ - panel, kPanel) + (column - panel);
      };
      const int64_t filled = extentOf(variable(AttentionKernel::kValueDepth)).hint();
      for (int64_t column = valueDepth_ - lanes_; column >= filled; column -= lanes_) {
        code_.store(placeOf(code_.integer(column)), fill(0));
      }
      emitter_.forLanes(variable(AttentionKernel::kValueDepth), lanes_, [&] {
        const Val place = placeOf(emitter_.lanes().first);
        if (inWord_ == 1) return code_.store(place, readValue(block, key, attention_.value));
        const Expr bits = cast(bitcast(attention_.value, DType::U16), DType::U32);
        const Val high = readValue(block, key + 1, bits << 16);
        code_.store(place.as(DType::U32),
                    readValue(block, key, bits) | select(key + 1 < block.count, high, 0));
      });
    });
  }

  void emitTile(const Block& block, const Val& tile) {
    const Val begin = tiles_.firstRow(tile);
    const Val end = tiles_.firstRow(tile + 1);
    const Val count = minimum(visibleTo(end) - block.first, block.count);
    const Val zero = code_.integer(0);
    TileProduct product{.rows = end - begin,
                        .segments = code_.integer(1),
                        .segmentStride = zero,
                        .ahead = scores_,
                        .aheadPerLine = zero};
    code_.when(0 < count, [&] {
      code_.loop(0, count, kPanel, [&](const Val& key) {
        product.lhs = queries_ + (begin - block.firstQuery) * paddedDepth_;
        product.rowOffsets = queryOffsets_;
        product.run = code_.integer(depth_);
        product.panel = keys_ + key * (paddedDepth_ / inWord_);
        product.out = scores_ + key;
        product.outStride = code_.integer(keysPerBlock_);
        product.accumulates = zero;
        code_.choose(panelWidth(block, key) / kLineFloats, 1, kPanel / kLineFloats,
                     [&](int lines) { tileOf(lines * kLineFloats).call(emitter_, product); });
      });
      softmax(block, begin, end, count);
      for (int64_t column = 0; column < valueDepth_; column += kPanel) {
        product.lhs = weights_;
        product.rowOffsets = scoreOffsets_;
        product.run = divideUp(count, inWord_) * inWord_;
        product.panel = values_ + column * (keysPerBlock_ / inWord_);
        product.out = results_ + (begin - block.firstQuery) * valueDepth_ + column;
        product.outStride = code_.integer(valueDepth_);
        product.accumulates = code_.cast(block.continues, DType::I64);
        tileOf(std::min<int64_t>(valueDepth_ - column, kPanel)).call(emitter_, product);
      }
    });
  }

  void softmax(const Block& block, const Val& begin, const Val& end, const Val& count) {
    // In two loops, so that one row's long chain of dependent steps overlaps with the next row's.
    forQueries(begin, end,
               [&](const Val& query) { finishScores(block, query, query - begin, count); });
    forQueries(begin, end, [&](const Val& query) {
      const Val ahead = (query - block.firstQuery) * block.aheadPerQuery;
      blocks_.prefetch(block, ahead, ahead + block.aheadPerQuery);
      weigh(block, query, query - begin, count);
    });
  }

  /// Caps, biases and masks one query's `count` scores, and finds its greatest so far.
  void finishScores(const Block& block, const Val& query, const Val& rowOfTile, const Val& count) {
    const Val scores = scores_ + rowOfTile * keysPerBlock_;
    // A NaN need not win here: it reaches the total anyway.
    const auto greater = [](const Val& a, const Val& b) { return select(a < b, b, a); };
    Var peaks(fill(-HUGE_VAL));
    const Val visible = emitter_.value(attention_.visible);
    const std::optional<Val> scale = scaleOfScores();
    emitter_.hoist(attention_.bias);
    if (attention_.hidden) emitter_.hoist(*attention_.hidden);
    emitter_.forLanes(
        variable(AttentionKernel::kKey), block.first, block.first + count, lanes_, {}, [&] {
          const Lanes& keys = emitter_.lanes();
          const Val place = scores + (keys.first - block.first);
          Val score = code_.load(place, lanes_);
          if (scale) score = score * *scale;
          if (attention_.cap)
            score = applied(capped(accumulator(DType::F32), *attention_.cap), score);
          if (attention_.bias != constant(DType::F32, 0))
            score = score + emitter_.value(attention_.bias);
          if (attention_.visible.uses(variable(AttentionKernel::kQuery))) {
            const Val last = code_.cast(minimum(visible - 1 - keys.first, lanes_), DType::I32);
            score = select(code_.iota(lanes_, DType::I32) <= last, score, fill(-HUGE_VAL));
          }
          if (attention_.hidden) {
            const Val unseen = maximum(emitter_.value(*attention_.hidden) - keys.first, 0);
            score = select(code_.iota(lanes_, DType::I32) < code_.cast(unseen, DType::I32),
                           fill(-HUGE_VAL), score);
          }
          if (keys.mask) score = select(*keys.mask, score, fill(-HUGE_VAL));
          code_.store(place, score);
          peaks.set(greater(peaks.get(), score));
        });

    const Val before = code_.load(peaks_ + (query - block.firstQuery));
    code_.store(newPeaks_ + rowOfTile, greater(before, code_.fold(greater, peaks.get())));
  }

  /// Turns those scores into weights, which are yet to be divided by their total.
  void weigh(const Block& block, const Val& query, const Val& rowOfTile, const Val& count) {
    const Val scores = scores_ + rowOfTile * keysPerBlock_;
    const Val row = query - block.firstQuery;
    const Val before = code_.load(peaks_ + row);
    const Val peak = code_.load(newPeaks_ + rowOfTile);
    code_.store(peaks_ + row, peak);
    const Val shift = select(eq(peak, code_.real(-HUGE_VAL)), 0, peak);
    Var totals(fill(0));
    code_.loop(0, count, lanes_, [&](const Val& key) {
      const Val weights =
          converted(exponential(code_.load(scores + key, lanes_) - shift), attention_.operands);
      code_.store(weights_ + rowOfTile * keysPerBlock_ + key, weights);
      // As they are rounded, so that they add up to 1.
      totals.set(totals.get() + converted(weights, DType::F32));
    });
    Var total(code_.fold(Op::Add, totals.get()));
    code_.when(block.continues, [&] {
      const Val factor = exponential(before - shift);
      total.set(total.get() + code_.load(totals_ + row) * factor);
      code_.loop(0, valueDepth_, lanes_, [&](const Val& column) {
        const Val sums = results_ + row * valueDepth_ + column;
        code_.store(sums, code_.load(sums, lanes_) * factor);
      });
    });
    code_.store(totals_ + row, total.get());
  }

  Emitter& emitter_;
  Code& code_;
  const AttentionKernel& attention_;
  Index variables_;
  int lanes_;
  /// How many operands make a word of a panel.
  int inWord_;
  int height_;
  int few_;
  int64_t depth_;
  int64_t paddedDepth_;
  /// Padded likewise.
  int64_t valueDepth_;
  int64_t keysPerBlock_;
  int64_t queriesPerBlock_;
  RowTiles tiles_;
  Val queries_;
  Val keys_;
  Val values_;
  Val scores_;
  Val weights_;
  /// For each query: its weighted values so far, its greatest score, and the total of its weights.
  Val results_;
  Val peaks_;
  Val totals_;
  Val newPeaks_;
  Val queryOffsets_;
  Val scoreOffsets_;
  KeyBlocks blocks_;
};

}  // namespace

Work planWork(const Kernel& kernel, const AttentionKernel& attention, const Target& target) {
  const Shape& extents = kernel.extents;
  const int height = tileOf(attention, kPanel, target).height();
  const Sym tiles = RowTiles::count(extents[AttentionKernel::kQuery], height);
  const Sym units = ceilDiv(tiles, kTilesPerUnit);
  const Sym tilesPerUnit = ceilDiv(tiles, max(units, 1));
  const Sym depths = extents[AttentionKernel::kDepth] + extents[AttentionKernel::kValueDepth];
  return {
      {extents[AttentionKernel::kBatch], extents[AttentionKernel::kHead], units},
      ceilDiv((tilesPerUnit * height + 16) * extents[AttentionKernel::kKey] * (depths + 32), 32),
      [=, &kernel, &attention](Emitter& emitter, const std::vector<Val>& outer, const Val& begin,
                               const Val& end) {
        const Index variables = indexOver(kernel.extents);
        emitter.bind(variables[AttentionKernel::kBatch], outer[0]);
        emitter.bind(variables[AttentionKernel::kHead], outer[1]);
        const Val step = emitter.index(tilesPerUnit);
        emitter.code().when(begin * step * height < emitter.value(attention.queryCount), [&] {
          Head(emitter, kernel, attention).emit(begin * step, end * step);
        });
      },
      {tileOf(attention, 16, target), tileOf(attention, 32, target), tileOf(attention, 48, target),
       tileOf(attention, kPanel, target)}};
}

}  // namespace aotc::kernels
