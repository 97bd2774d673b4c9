// Sorts and selections. Each element becomes one word, with its key above its position, so that
// sorting the words is stable. Only those are sorted whose keys lie in a window, which a sample of
// the row suggests: around the ranks that are wanted, or over one thread's share of a long row.
#include "kernels/codegen/rows.h"
#include "kernels/cpu/quicksort.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/work.h"
#include "lowering/indexing.h"
#include "lowering/sort_keys.h"

namespace aotc::kernels {
namespace {

/// Each bucket costs two passes over the whole row.
constexpr int64_t kMostBuckets = 16;
constexpr int64_t kSmallestBucket = 32 * 1024;
constexpr int64_t kShortestSampledRow = 512;
constexpr int64_t kElementsPerSample = 128;
constexpr int64_t kFewestSamples = 64;
constexpr int64_t kMostSamples = 2048;

Val shiftedUp(const Val& x, const Val& bits) { return x.code->apply(Op::Shl, {x, bits}); }
Val shiftedDown(const Val& x, const Val& bits) {
  Code& code = *x.code;
  const Val rest = code.apply(Op::Shr, {code.cast(x, DType::U64), code.cast(bits, DType::U64)});
  return code.cast(rest, DType::I64);
}
Val lowBits(const Val& x, const Val& bits) { return x & (shiftedUp(x.code->integer(1), bits) - 1); }

class RowSorter {
 public:
  RowSorter(Emitter& emitter, const lowering::ArgsortKernel& sort, const Sym& column)
      : emitter_(emitter),
        code_(emitter.code()),
        sort_(sort),
        column_(column),
        key_(lowering::orderedKey(sort.key, sort.descending)),
        lanes_(sortLanes(code_.target())),
        length_(emitter.index(extentOf(column))),
        positionBits_(isWide() ? code_.bitWidth(length_ - 1) : code_.integer(32)),
        everything_{code_.integer(ir::Interval::kLowest), code_.integer(ir::Interval::kHighest)} {}

  /// Sorts the buckets [begin, end) of the row, in their places in the result. Where those start
  /// depends on the sample, and the positions there do not.
  void sortBuckets(const Val& begin, const Val& end, const Sym& buckets) {
    Var low(everything_.low);
    Var high(everything_.high);
    Var start(code_.integer(0));
    Var isEmpty(code_.integer(0, DType::Bool));
    const Val total = emitter_.index(buckets);
    const auto narrow = [&] {
      const auto [keys, count] = sample();
      quicksort(keys, count, 0, count);
      const auto splitter = [&](const Val& i) { return code_.load(keys + i * count / total); };
      code_.when(end < total, [&] { high.set(splitter(end)); });
      code_.when(0 < begin, [&] {
        isEmpty.set(high.get() <= splitter(begin));
        low.set(splitter(begin) + 1);
        start.set(countUpTo(splitter(begin)));
      });
    };
    if (buckets != 1) code_.when(end - begin < total, narrow);
    const Expr row = rewrite(sort_.target, {.variables = {{column_, 0}}});
    code_.when(~isEmpty.get(), [&] {
      emitter_.withAddress(row, [&](const Val& result) {
        const Val words = result + start.get();
        const Found found = collect(words, {low.get(), high.get()});
        sortWords(words, found, code_.integer(0), found.count);
        code_.loop(0, found.count, lanes_, [&](const Val& i) {
          const Val isUsed = code_.iota(lanes_, DType::I64) < found.count - i;
          code_.store(words + i, positionOf(code_.load(words + i, lanes_, isUsed)), isUsed);
        });
      });
    });
  }

  /// Stores the ranks that are wanted, for which `place` is the result's variable. `words` has room
  /// for the whole row, which is seldom used.
  void selectRanks(const Val& words, const Sym& place) {
    const Val first = sort_.skipped ? emitter_.value(*sort_.skipped) : code_.integer(0);
    const Val last = first + emitter_.index(sort_.count);
    Var low(everything_.low);
    Var high(everything_.high);
    code_.when(kShortestSampledRow <= length_, [&] {
      const Window likely = windowAround(first, last);
      low.set(likely.low);
      high.set(likely.high);
    });
    const auto attempt = [&] {
      const Found found = collect(words, {low.get(), high.get()});
      low.set(everything_.low);
      high.set(everything_.high);
      const Val missed = (first < found.below) | (found.below + found.count < last);
      code_.when(~missed, [&] {
        sortWords(words, found, first - found.below, last - found.below);
        const int lanes = lanesFor(sort_.count, lanes_);
        emitter_.forLanes(place, lanes, [&] {
          const Lanes& at = emitter_.lanes();
          const Val word = code_.load(words + (first - found.below + at.first), lanes, at.mask);
          emitter_.store(sort_.target, positionOf(word));
        });
      });
      return missed;
    };
    code_.loopWhile(attempt, [] {});
  }

 private:
  /// Of keys, as i64s. Both ends are in it.
  struct Window {
    Val low;
    Val high;
  };

  struct Found {
    /// How many keys are in a window, and how many below it.
    Val count;
    Val below;
    /// The least and the greatest in it. Only wide keys have these.
    Window span;
  };

  /// Whether a key leaves no room in a word for its position.
  bool isWide() const { return key_.dtype() == DType::I64; }
  Val positionOf(const Val& word) const { return lowBits(word, positionBits_); }
  Val keyAt(const Val& position) {
    return code_.cast(emitter_.valueAt(key_, column_, position), DType::I64);
  }
  Val active(const Val& holds) const {
    return emitter_.lanes().mask ? holds & *emitter_.lanes().mask : holds;
  }

  /// One key from each of equal parts of the row, at places that follow no period of the data.
  std::pair<Val, Val> sample() {
    const Val keys = code_.array(DType::I64, kMostSamples);
    const Val count = minimum(maximum(length_ / kElementsPerSample, kFewestSamples), kMostSamples);
    const Val part = length_ / count;
    code_.loop(0, count, 1, [&](const Val& i) {
      constexpr int64_t kTurn = 1 << 16;
      constexpr int64_t kGoldenAngle = 40503;
      code_.store(keys + i, keyAt(i * part + i * kGoldenAngle % kTurn * part / kTurn));
    });
    return {keys, count};
  }

  /// It holds the ranks [first, last), unless the sample is off by three standard deviations.
  Window windowAround(const Val& first, const Val& last) {
    const auto [keys, count] = sample();
    const auto beyond = [&](const Val& rank, int64_t direction) {
      const Val expected = rank * count / length_;
      const Val variance = code_.cast(expected * (count - expected) / count, DType::F32);
      return expected +
             (code_.cast(code_.apply(Op::Sqrt, {variance}) * 3, DType::I64) + 4) * direction;
    };
    const Val low = beyond(first, -1);
    const Val high = beyond(last, 1);
    quicksort(keys, count, low, high + 1);
    return {select(low < 0, everything_.low, code_.load(keys + maximum(low, 0))),
            select(count <= high, everything_.high, code_.load(keys + minimum(high, count - 1)))};
  }

  /// How many keys are at most `bound`, which is one of them.
  Val countUpTo(const Val& bound) {
    const int lanes = lanes_ == 1 ? 1 : code_.target().floatLanes();
    const Val narrowed = code_.cast(bound, key_.dtype());
    Var count(code_.integer(0));
    emitter_.forLanes(column_, lanes, [&] {
      const Val key = code_.splat(emitter_.value(key_), lanes);
      count.set(count.get() + code_.countOf(active(key <= narrowed)));
    });
    return count.get();
  }

  /// Stores a word for each key in the window, and nothing after them. That of a wide key is just
  /// its position, so far.
  Found collect(const Val& words, const Window& window) {
    Var count(code_.integer(0));
    Var below(code_.integer(0));
    Var least(code_.splat(everything_.high, lanes_));
    Var most(code_.splat(everything_.low, lanes_));
    emitter_.forLanes(column_, lanes_, [&] {
      const Val key = code_.splat(code_.cast(emitter_.value(key_), DType::I64), lanes_);
      const Val isBelow = key < window.low;
      const Val isInside = active(~isBelow & (key <= window.high));
      below.set(below.get() + code_.countOf(active(isBelow)));
      const Val lane = code_.iota(lanes_, DType::I64);
      Val word = emitter_.lanes().first + lane;
      if (isWide()) {
        least.set(select(isInside, minimum(least.get(), key), least.get()));
        most.set(select(isInside, maximum(most.get(), key), most.get()));
      } else {
        word = shiftedUp(key, positionBits_) | word;
      }
      code_.when(lanes_ == 1 ? isInside : code_.integer(1, DType::Bool), [&] {
        const Val taken = code_.countOf(isInside);
        code_.store(words + count.get(), partitionLanes(word, isInside), lane < taken);
        count.set(count.get() + taken);
      });
    });
    return {count.get(),
            below.get(),
            {code_.fold(Op::Min, least.get()), code_.fold(Op::Max, most.get())}};
  }

  /// Puts the places [first, last) in order. Wide keys go by their distance from the least: by as
  /// many of its leading bits as fit, and then by the others where those are equal.
  void sortWords(const Val& words, const Found& found, const Val& first, const Val& last) {
    if (!isWide()) return quicksort(words, found.count, first, last);
    const auto rekey = [&](const Val& begin, const Val& end, const auto& digit) {
      code_.loop(begin, end, 1, [&](const Val& i) {
        const Val position = positionOf(code_.load(words + i));
        code_.store(words + i,
                    shiftedUp(digit(keyAt(position) - found.span.low), positionBits_) | position);
      });
    };
    const Val dropped =
        maximum(code_.bitWidth(found.span.high - found.span.low) + positionBits_ - 63, 0);
    const Val fits = eq(dropped, 0);
    rekey(code_.integer(0), found.count, [&](const Val& x) { return shiftedDown(x, dropped); });
    quicksort(words, found.count, select(fits, first, 0), select(fits, last, found.count));

    const auto digitAt = [&](const Val& i) {
      return shiftedDown(code_.load(words + minimum(i, found.count - 1)), positionBits_);
    };
    Var begin(code_.integer(0));
    code_.loop(1, select(fits, 0, found.count + 1), 1, [&](const Val& end) {
      code_.when(eq(end, found.count) | ~eq(digitAt(end), digitAt(end - 1)), [&] {
        const Val ties = end - begin.get();
        code_.when(1 < ties, [&] {
          rekey(begin.get(), end, [&](const Val& x) { return lowBits(x, dropped); });
          quicksort(words + begin.get(), ties, 0, ties);
        });
        begin.set(end);
      });
    });
  }

  Emitter& emitter_;
  Code& code_;
  const lowering::ArgsortKernel& sort_;
  Sym column_;
  Expr key_;
  int lanes_;
  Val length_;
  Val positionBits_;
  Window everything_;
};

}  // namespace

Work planWork(const Kernel& kernel, const lowering::ArgsortKernel& sort, const Target& /*target*/) {
  constexpr int64_t kCyclesPerRow = 100;
  constexpr int64_t kCyclesPerSortedKey = 16;
  const Sym length = kernel.extents.back();
  const Sym column = indexOver(kernel.extents).back();
  const Index rows = rowsOf(kernel);
  const Shape rowCounts = lowering::without(kernel.extents, rows.size());
  const Sym anyRanks = less(0, sort.count);

  if (needsScratch(kernel)) {
    const Sym place = Sym::variable(static_cast<int>(rows.size()), sort.count);
    const Sym cycles = kCyclesPerRow + length + sort.count * kCyclesPerSortedKey;
    Work work = workOver(rows, cycles, [=, &sort](Emitter& emitter) {
      const Val words = threadScratch(emitter, emitter.index(length * byteSize(DType::I64)));
      RowSorter(emitter, sort, column).selectRanks(words.as(DType::I64), place);
    });
    work.units[0] = work.units[0] * anyRanks;
    return work;
  }
  const Sym buckets = max(
      min(floorDiv(length, kSmallestBucket), floorDiv(kMostBuckets, max(product(rowCounts), 1))),
      1);
  return {lowering::concat(rowCounts, {buckets * anyRanks}),
          kCyclesPerRow + min(length, kSmallestBucket) * kCyclesPerSortedKey,
          [=, &sort](Emitter& emitter, const std::vector<Val>& outer, const Val& begin,
                     const Val& end) {
            for (size_t d = 0; d < rows.size(); ++d) emitter.bind(rows[d], outer[d]);
            RowSorter(emitter, sort, column).sortBuckets(begin, end, buckets);
          }};
}

}  // namespace aotc::kernels
