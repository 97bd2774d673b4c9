// Sorts for a device whose kernel holds a row in one block's memory. A longer row is sorted piece
// by piece, and the pieces are then merged, or the best of each go on to another round. Every step
// is stable, so the positions are those that one sort would give.
#include <algorithm>
#include <utility>

#include "lowering/ops/sorting.h"
#include "lowering/passes/passes.h"
#include "lowering/sort_keys.h"

namespace aotc::lowering {
namespace {

/// How many sorted runs become one at a time.
constexpr int64_t kMergedRuns = 4;
/// A round of selection leaves at most one in so many.
constexpr int64_t kLeastShrinkage = 4;

Shape rowsOf(const prim::Argsort& sort) { return without(sort.extents, sort.extents.size() - 1); }

/// The element of a tensor of [rows..., pieces, piece], with its last two dimensions as one.
Expr acrossPieces(const Tensor& x, const Index& row, const Sym& place) {
  return x(concat(row, unflatten(place, {x.size(-2), x.size(-1)})));
}

/// Merges by ranks: each element finds by bisection how many in the other runs precede it, and
/// moves to that place. What moves is its key and position in one word or, if the key is too wide
/// for that, its position.
class Merger {
 public:
  Merger(Builder& builder, const prim::Argsort& sort, const Tensor& pieces)
      : builder_(builder),
        rank_(sort.extents.size() - 1),
        total_(pieces.size(-2) * pieces.size(-1)),
        spare_(pieces) {
    const auto keyAt = [&](const Index& i, const Sym& position) {
      return orderedKey(paddedKey(sort, rowOf(i), position), sort.descending);
    };
    if (byteSize(sort.key.dtype()) > 4) {
      const Shape shape = concat(rowsOf(sort), {total_});
      wideKeys_ = builder.stored(shape, rowMajor(shape.size()),
                                 [&](const Index& i) { return keyAt(i, i.back()); });
    }
    items_ = builder.stored(pieces.shape, rowMajor(pieces.rank()), [&](const Index& i) {
      const Expr position = pieces(i) + indexValue(i[rank_] * pieces.size(-1));
      if (wideKeys_) return position;
      return packedKey(let(position, total_, [&](const Sym& k) { return keyAt(i, k); }), position);
    });
  }

  ElementFn run() {
    // The last merge takes however many runs there are, at a cost that grows with their square. So
    // a dynamic length gets room to exceed its example.
    const int64_t likely = std::min(total_.bounds().max, kMergedRuns * total_.hint());
    int64_t run = items_.size(-1).hint();
    for (; run * kMergedRuns < likely; run *= kMergedRuns) merge(run, kMergedRuns);
    merge(run, std::nullopt);
    return [items = items_, rank = rank_](const Index& i) {
      return positionIn(acrossPieces(items, sliceOf(i, 0, rank), i.back()));
    };
  }

 private:
  Index rowOf(const Index& i) const { return sliceOf(i, 0, rank_); }

  Expr precedes(const Index& i, const Expr& a, const Expr& b) const {
    if (!wideKeys_) return a < b;
    const auto keyOf = [&](const Expr& position) {
      return elementAt(*wideKeys_, concat(rowOf(i), {0}), wideKeys_->rank() - 1, position);
    };
    return (keyOf(a) < keyOf(b)) | (eq(keyOf(a), keyOf(b)) & (a < b));
  }

  /// How many items precede the one at `i`, in the run from `first`. It may lie past the end.
  Expr countBefore(const Index& i, const Sym& first, int64_t run) const {
    Expr next = indexValue(first);
    const auto advance = [&](int64_t step) {
      const Expr probe = next + static_cast<double>(step - 1);
      const Expr item = let(minimum(probe, indexValue(total_ - 1)), total_,
                            [&](const Sym& k) { return acrossPieces(items_, rowOf(i), k); });
      next = select((probe < indexValue(total_)) & precedes(i, item, items_(i)), probe + 1, next);
    };
    for (int64_t step = run / 2; step > 0; step /= 2) advance(step);
    advance(1);
    return next - indexValue(first);
  }

  /// Merges runs of this length, so many at a time, or else all of them.
  void merge(int64_t run, std::optional<int64_t> count) {
    const Sym together = count ? Sym(*count) : ceilDiv(total_, run);
    const auto target = [&](const Index& i) {
      const Sym place = i[rank_] * items_.size(-1) + i.back();
      const Sym own = floorDiv(place, run);
      const Sym leader = count ? floorDiv(own, *count) * *count : 0;
      const auto inOther = [&](const Index& k) {
        return countBefore(i, (leader + k[0] + lessEqual(own, leader + k[0])) * run, run);
      };
      Expr rank = indexValue(leader * run + mod(place, run));
      if (const std::optional<int64_t> known = together.constant()) {
        // Written out, the searches wait for memory together.
        for (int64_t k = 0; k + 1 < *known; ++k) rank = rank + inOther({k});
      } else {
        rank = rank + reduce(Op::Add, {max(together - 1, 0)}, inOther);
      }
      return let(rank, total_, [&](const Sym& k) { return acrossPieces(spare_, rowOf(i), k); });
    };
    const Tensor merged = builder_.scatter(
        spare_, items_.shape, target, [&](const Index& i, const Expr&) { return items_(i); }, true);
    spare_ = std::exchange(items_, merged);
  }

  Builder& builder_;
  /// Of the rows.
  size_t rank_;
  /// The length of a row, with its padding.
  Sym total_;
  /// Its contents are no longer needed, so that a merge can take its memory.
  Tensor spare_;
  Tensor items_;
  std::optional<Tensor> wideKeys_;
};

class SortSplitter {
 public:
  SortSplitter(Builder& builder, int64_t longest)
      : builder_(builder), longest_(longest), piece_(longest / 2) {}

  bool suitsKernel(const prim::Argsort& sort) const {
    const Sym length = sort.extents.back();
    return !sort.skipped &&
           (length.bounds().max <= longest_ || (sort.count == length && length.hint() <= longest_));
  }

  /// The elements of the sort's result.
  ElementFn positions(const prim::Argsort& sort) {
    const Sym length = sort.extents.back();
    if (suitsKernel(sort)) return emit(sort);
    const int64_t count = sort.count.constant().value_or(0);
    if (!sort.skipped && count > 0 && count * kLeastShrinkage <= piece_ && length.hint() > longest_)
      return selectByPieces(sort);

    const prim::Argsort whole{sort.extents, sort.key, sort.descending, length};
    const ElementFn order = suitsKernel(whole)
                                ? ElementFn(emit(whole))
                                : Merger(builder_, whole, sortPieces(whole, piece_)).run();
    if (!sort.skipped) return order;
    return [=](const Index& i) {
      const Expr skipped = at(*sort.skipped, sort.extents, i);
      return let(skipped + indexValue(i.back()), length,
                 [&](const Sym& k) { return order(with(i, i.size() - 1, k)); });
    };
  }

 private:
  Tensor emit(const prim::Argsort& sort) {
    return builder_.emit(sort, DType::I64, concat(rowsOf(sort), {sort.count}));
  }

  /// The first `count` positions within each piece.
  Tensor sortPieces(const prim::Argsort& sort, const Sym& count) {
    const Shape extents = concat(rowsOf(sort), {ceilDiv(sort.extents.back(), piece_), piece_});
    const Index i = indexOver(extents);
    const Expr key = paddedKey(sort, sliceOf(i, 0, i.size() - 2), i.end()[-2] * piece_ + i.back());
    return emit({extents, key, sort.descending, count});
  }

  ElementFn selectByPieces(const prim::Argsort& sort) {
    const Tensor kept = sortPieces(sort, sort.count);
    const auto positionOf = [kept, piece = piece_](const Index& i, const Sym& candidate) {
      return acrossPieces(kept, without(i, i.size() - 1), candidate) +
             indexValue(floorDiv(candidate, kept.size(-1)) * piece);
    };
    const Shape extents = concat(rowsOf(sort), {kept.size(-2) * sort.count});
    const Index index = indexOver(extents);
    const Expr key =
        let(positionOf(index, index.back()), kept.size(-2) * piece_,
            [&](const Sym& k) { return paddedKey(sort, without(index, index.size() - 1), k); });
    return [=, best = positions({extents, key, sort.descending, sort.count})](const Index& i) {
      return let(best(i), extents.back(), [&](const Sym& k) { return positionOf(i, k); });
    };
  }

  Builder& builder_;
  int64_t longest_;
  int64_t piece_;
};

}  // namespace

void splitSorts(Graph& graph, const Backend& backend) {
  const std::optional<Backend::Blocks> blocks = backend.limits().blocks;
  if (!blocks) return;
  const std::vector<bool> isConstant = findConstants(graph);
  Builder builder(graph);
  SortSplitter splitter(builder, blocks->longestSort);
  for (Node& node : graph.body.nodes) {
    const auto* sort = node.getIf<prim::Argsort>();
    if (sort != nullptr && !isConstant[node.results[0].id] && !splitter.suitsKernel(*sort)) {
      builder.setLocation(node.location);
      const ElementFn positions = splitter.positions(*sort);
      node.prim = prim::Compute{positions(indexOver(graph[node.results[0]].shape))};
    }
    builder.append(std::move(node));
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering
