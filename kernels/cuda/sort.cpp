// Sorts. A block takes a row through a bitonic network, in shared memory if the row fits there. In
// this form of the network a merge begins by pairing one run with the reverse of the next, so that
// every exchange moves the lesser down.
#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/codegen/rows.h"
#include "kernels/cuda/grid.h"
#include "lowering/indexing.h"
#include "lowering/sort_keys.h"

namespace aotc::kernels::cuda {
namespace {

using lowering::ArgsortKernel;

constexpr int kLongestSharedRow = 4096;
constexpr int kLeastDynamicRoom = 1024;
constexpr int kMostHeld = 8;

/// An ordered key with its position in its low half or, if the key has 8 bytes, beside it.
using Item = std::vector<Val>;

void exchange(Item& low, Item& high) {
  Val swaps = high[0] < low[0];
  if (low.size() > 1) swaps = swaps | (eq(high[0], low[0]) & (high[1] < low[1]));
  for (size_t i = 0; i < low.size(); ++i) {
    const Val lesser = select(swaps, high[i], low[i]);
    high[i] = select(swaps, low[i], high[i]);
    low[i] = lesser;
  }
}

/// The stages of a merge, on a thread's own items, from those that are `apart` on.
void mergeItems(std::vector<Item>& items, size_t apart, bool begins) {
  for (; apart > 0; apart /= 2, begins = false) {
    for (size_t i = 0; i < items.size(); ++i) {
      if ((i & apart) == 0) exchange(items[i], items[i ^ (begins ? 2 * apart - 1 : apart)]);
    }
  }
}

/// Shared memory is what takes the time, so between two barriers a thread takes several items
/// through as many stages as involve no others.
class SharedRow {
 public:
  /// `room` is a power of two.
  SharedRow(Emitter& emitter, const ArgsortKernel& sort, const Sym& column, int threads, int room)
      : emitter_(emitter),
        code_(emitter.code()),
        sort_(sort),
        column_(column),
        threads_(threads),
        room_(std::max(room, 2)),
        held_(std::clamp(room / (2 * kWarp), 2, kMostHeld)),
        wanted_(std::max(lanesFor(sort.count, room), held_)),
        length_(code_.cast(emitter.index(extentOf(column)), DType::I32)),
        arrays_{code_.sharedArray(DType::I64, room_)} {
    if (byteSize(sort.key.dtype()) == 8) arrays_.push_back(code_.sharedArray(DType::U16, room_));
  }

  /// `rank` is the last variable of the result.
  void emit(const Sym& rank) {
    readKeys();
    std::vector<int> neighbours(held_);
    std::iota(neighbours.begin(), neighbours.end(), 0);
    emitPass(
        room_ / held_, [&](const Val& n) { return n * held_; }, neighbours, held_,
        [&](std::vector<Item>& items) {
          for (int run = 1; run < held_; run *= 2) mergeItems(items, run, true);
        });
    for (int run = held_; run < room_; run *= 2) code_.when(run < length_, [&] { merge(run); });
    barrier(code_);
    const Val count = code_.cast(emitter_.index(sort_.count), DType::I32);
    code_.loop(threadIndex(code_), count, threads_, [&](const Val& place) {
      emitter_.scoped([&] {
        emitter_.bind(rank, place);
        const Val position = code_.cast(code_.load(arrays_.back() + swizzled(place)), DType::U32);
        emitter_.store(sort_.target, code_.cast(position, DType::I64));
      });
    });
  }

 private:
  /// Where an item lies, so that those of neighbouring threads are in different banks in any pass.
  Val swizzled(const Val& place) const { return code_.apply(Op::Xor, {place, place / 8 % 16}); }

  /// The row is padded with items that follow all others.
  void readKeys() {
    const bool isWide = arrays_.size() > 1;
    const Expr key = lowering::orderedKey(sort_.key, sort_.descending);
    const Expr word = isWide ? key : lowering::packedKey(key, indexValue(column_));
    code_.loop(threadIndex(code_), room_, threads_, [&](const Val& place) {
      Var first(code_.integer(INT64_MAX));
      code_.when(place < length_, [&] { first.set(emitter_.valueAt(word, column_, place)); });
      code_.store(arrays_[0] + swizzled(place), first.get());
      if (isWide) code_.store(arrays_[1] + swizzled(place), code_.cast(place, DType::U16));
    });
  }

  /// Merges pairs of sorted runs of this length. Only so many of a run are kept as are wanted.
  void merge(int run) {
    const int kept = std::min(run, wanted_);
    const int merged = std::min(2 * run, wanted_);
    for (int apart = kept; apart > 0; apart /= held_) {
      const bool begins = apart == kept;
      const int spacing = std::max(2 * apart / held_, 1);
      std::vector<int> offsets;
      for (int i = 0; i < held_; ++i) {
        const int offset = i * spacing;
        offsets.push_back(begins && offset >= kept ? run + ((offset - kept) ^ (spacing - 1))
                                                   : offset);
      }
      // For each pair of runs.
      const int each = (begins ? 2 * kept : merged) / held_;
      const auto firstOf = [&](const Val& n) {
        return n / each * (int64_t{2} * run) + n % each / spacing * spacing * held_ + n % spacing;
      };
      emitPass(room_ / (2 * run) * each, firstOf, offsets,
               begins && merged == kept ? held_ / 2 : held_,
               [&](std::vector<Item>& items) { mergeItems(items, apart / spacing, begins); });
    }
  }

  /// Each of `count` threads loads the items whose places differ from its first in the bits of
  /// `offsets`, and stores the first few back.
  void emitPass(int count, const std::function<Val(const Val&)>& firstOf,
                const std::vector<int>& offsets, int stored,
                const std::function<void(std::vector<Item>&)>& reorder) {
    barrier(code_);
    const auto emitOne = [&](const Val& first) {
      std::vector<Val> places;
      std::vector<Item> items;
      for (const int offset : offsets) {
        const Val moved = swizzled(code_.integer(offset, DType::I32));
        places.push_back(code_.apply(Op::Xor, {swizzled(first), moved}));
        items.emplace_back();
        for (const Val& array : arrays_) items.back().push_back(code_.load(array + places.back()));
      }
      reorder(items);
      for (int i = 0; i < stored; ++i) {
        for (size_t a = 0; a < arrays_.size(); ++a)
          code_.store(arrays_[a] + places[i], items[i][a]);
      }
    };
    const auto emitIfAny = [&](const Val& n) {
      const Val first = firstOf(n);
      code_.when(first < length_, [&] { emitOne(first); });
    };
    // The first place of a thread past `count` is past the row.
    if (count <= threads_) return emitIfAny(threadIndex(code_));
    code_.loop(threadIndex(code_), count, threads_, emitIfAny);
  }

  Emitter& emitter_;
  Code& code_;
  const ArgsortKernel& sort_;
  Sym column_;
  int threads_;
  int room_;
  /// How many items a thread takes at once.
  int held_;
  int wanted_;
  Val length_;
  std::vector<Val> arrays_;
};

/// For a row that is far longer than its example: sorts the positions where the result holds them.
/// Exchanges with a place past the end are left out.
void sortInResult(Emitter& emitter, const ArgsortKernel& sort, const Sym& column, int threads) {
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

}  // namespace

Grid planGrid(const Kernel& kernel, const ArgsortKernel& sort) {
  const Sym column = indexOver(kernel.extents).back();
  const Sym length = extentOf(column);
  const bool fits = length.bounds().max <= kLongestSharedRow;
  if (sort.skipped || (!fits && sort.count != length))
    throw InternalError("a GPU cannot keep just this part of a sorted row");
  const int likelyRoom =
      std::max(lanesFor(2 * length.hint(), kLongestSharedRow), kLeastDynamicRoom);
  const int room = fits ? lanesFor(length, kLongestSharedRow) : likelyRoom;
  const Sym rank =
      indexOver(lowering::with(kernel.extents, kernel.extents.size() - 1, sort.count)).back();
  // With few rows, more threads get the keys sooner.
  constexpr int64_t kManyRows = 512;
  const bool isBusy = product(extentsOf(rowsOf(kernel))).hint() >= kManyRows;
  const int threads = threadsFor(floorDiv(length, isBusy ? kMostHeld : 2));
  return blocksOver(rowsOf(kernel), threads, [=, &sort](Emitter& emitter) {
    const auto inShared = [&] { SharedRow(emitter, sort, column, threads, room).emit(rank); };
    if (fits) return inShared();
    emitter.code().when(
        emitter.index(length) <= room, [&] { emitter.scoped(inShared); },
        [&] { sortInResult(emitter, sort, column, threads); });
  });
}

}  // namespace aotc::kernels::cuda
