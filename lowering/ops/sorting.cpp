// Sorting, order statistics and searches of sorted tensors.
#include "lowering/ops/sorting.h"

#include <cmath>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// A call's `self` as rows along its `dim`. With no `dim`, all of it is one row.
class Rows {
 public:
  explicit Rows(const Call& call) : call_(call), x_(call.self()) {
    elements = call.has("dim") ? moveDim(atLeast(x_, 1), call.integer("dim"), -1) : flattened(x_);
    // One transposition costs less than a cache line for each element that is read.
    constexpr int64_t kShortestCopiedRow = 32;
    if (call.has("dim") && x_.traced && elements.size(-1).hint() >= kShortestCopiedRow &&
        x_.traced->strides.at(x_.axis(call.integer("dim"))).hint() > 1) {
      elements = call.builder().stored(elements.shape, rowMajor(elements.rank()), elements);
    }
  }

  /// Puts the rows of a result back along `dim`.
  Tensor restore(const Tensor& rows) const {
    return x_.rank() == 0 ? reshape(rows, {}) : moveDim(rows, -1, call_.integer("dim"));
  }

  /// The result of an operator that gives one element for each row.
  Tensor finish(const Tensor& column) const {
    const Tensor kept = call_.has("dim") ? restore(column) : reshape(column, Shape(x_.rank(), 1));
    return Axes::of(call_).finish(kept, call_.flag("keepdim"));
  }

  void requireAny() const {
    call_.builder().require(less(0, elements.size(-1)), "there is no element to choose");
  }

  /// The elements at these positions, one to a row, and the positions.
  Results pick(const Tensor& positions) const {
    return {finish(takeLast(elements, positions)), finish(positions)};
  }

  /// How many elements of each row are not NaN.
  Tensor countNumbers() const {
    return Axes(elements, {-1}).reduce(Op::Add, [&](const Index& i) {
      return cast(~isNan(widen(elements(i))), DType::I64);
    });
  }

  Tensor elements;

 private:
  const Call& call_;
  Tensor x_;
};

/// See `prim::Argsort`. `skipped` has one element for each row.
Tensor sortedRun(const Tensor& x, bool descending, const Sym& count,
                 const std::optional<Tensor>& skipped) {
  x.builder->require(lessEqual(x.size(-1), prim::Argsort::kLongestRow),
                     "cannot sort {0} elements in one row; the most is {1}", x.size(-1),
                     prim::Argsort::kLongestRow);
  const Index index = indexOver(x.shape);
  const Expr element = widen(x(index));
  prim::Argsort sort{.extents = x.shape,
                     .key = x.dtype == DType::Bool ? cast(element, DType::U8) : element,
                     .descending = descending,
                     .count = count};
  if (skipped) sort.skipped = skipped->broadcast(with(index, x.rank() - 1, 0));
  return x.builder->emit(sort, DType::I64, with(x.shape, x.rank() - 1, count));
}

/// The positions of `count` neighbours in each row's ascending order, from that row's rank on.
Tensor positionsAtRanks(const Tensor& x, const Tensor& ranks, const Sym& count = 1) {
  return sortedRun(x, false, count, ranks);
}

Results sort(const Call& call) {
  const Rows rows(call);
  const Tensor order = argsort(rows.elements, call.flag("descending"));
  return {rows.restore(takeLast(rows.elements, order)), rows.restore(order)};
}

Results topK(const Call& call) {
  const Rows rows(call);
  const Sym k = call.size("k");
  const Sym length = rows.elements.size(-1);
  call.builder().require(both(lessEqual(0, k), lessEqual(k, length)),
                         "cannot take the top {0} of {1} elements", k, length);
  const Tensor order = argsortFirst(rows.elements, k, call.flag("largest"));
  if (call.self().rank() == 0 && k != 1) throw Unsupported("k must be 1 for a tensor of rank 0");
  return {rows.restore(takeLast(rows.elements, order)), rows.restore(order)};
}

Results kthValue(const Call& call) {
  const Rows rows(call);
  const Tensor& x = rows.elements;
  const Sym k = call.size("k");
  call.builder().require(both(lessEqual(1, k), lessEqual(k, x.size(-1))),
                         "there is no element number {0} among {1}", k, x.size(-1));
  return rows.pick(positionsAtRanks(x, call.builder().number(indexValue(k - 1))));
}

/// The lower of the two middle elements. Unless NaN is skipped, the first NaN takes its place.
Lowering median(bool skipsNan) {
  return [=](const Call& call) -> Results {
    const Rows rows(call);
    const Expr length = indexValue(rows.elements.size(-1));
    const Tensor ranks = map({rows.countNumbers()}, [&](const Scalars& count) {
      const Expr middle = (select(eq(count[0], 0), length, count[0]) - 1) >> 1;
      return skipsNan ? middle : select(count[0] < length, count[0], middle);
    });
    if (call.has("dim")) {
      rows.requireAny();
      return rows.pick(positionsAtRanks(rows.elements, ranks));
    }
    const Tensor position = positionsAtRanks(rows.elements, ranks, min(rows.elements.numel(), 1));
    return call.builder().compute({}, [&](const Index&) {
      const Expr value = elementAt(rows.elements, {0}, 0, position({0}));
      return guarded(less(0, rows.elements.numel()), value, NAN);
    });
  };
}

/// The least of the most frequent values, and the last place that has it.
Results mode(const Call& call) {
  const Rows rows(call);
  rows.requireAny();
  const Tensor order = argsort(rows.elements);
  const Tensor sorted = takeLast(rows.elements, order);
  const int last = sorted.rank() - 1;
  const Tensor runs =
      scan(sorted, last, DType::I64, ir::indexValue(0), [&](const Index& i, const Expr& previous) {
        const Expr before = widen(sorted(with(i, last, max(i[last] - 1, 0))));
        return select(eq(widen(sorted(i)), before), previous + 1, 1);
      });
  const Axes axes(runs, {last});
  const Tensor longest = axes.reduce(Op::Max, [&](const Index& i) { return runs(i); });
  const Tensor ranks = axes.reduce(Op::Min, [&](const Index& i) {
    return select(eq(runs(i), longest.broadcast(i)), indexValue(i[last]),
                  identityOf(Op::Min, DType::I64));
  });
  return rows.pick(takeLast(order, ranks));
}

/// Gives the element of each row of `x` at a rank that is in `lower`, or is one more. `lower` has
/// one rank for each row, and further dimensions in front.
std::function<Expr(const Index&, const Expr&)> elementsNear(const Tensor& x, const Tensor& lower) {
  // Each selection goes through the row once, and a sort as if several times.
  constexpr int64_t kMostSelections = 4;
  const size_t extra = lower.rank() - x.rank();
  const Shape repeats = sliceOf(lower.shape, 0, extra);
  if (product(repeats).bounds().max > kMostSelections) {
    return [extra, sorted = takeLast(x, argsort(x))](const Index& i, const Expr& rank) {
      return elementAt(sorted, sliceOf(i, extra, i.size()), sorted.rank() - 1, rank);
    };
  }
  const Tensor rows = expand(x, concat(repeats, x.shape));
  const Sym count = min(x.size(-1), 2);
  const Tensor first = map({lower}, [&](const Scalars& rank) {
    return minimum(rank[0], indexValue(x.size(-1) - count));
  });
  return [first, pairs = takeLast(rows, positionsAtRanks(rows, first, count))](const Index& i,
                                                                               const Expr& rank) {
    return elementAt(pairs, i, pairs.rank() - 1, rank - first(i));
  };
}

Lowering quantile(bool skipsNan) {
  return [=](const Call& call) {
    const Rows rows(call);
    const Tensor& x = rows.elements;
    const Tensor q = call.tensor("q");
    const std::string& method = call.text("interpolation");
    call.builder().require(less(0, x.size(-1)), "there is no quantile of no elements");
    const Tensor counts = rows.countNumbers();
    const auto rowOf = [&](const Index& all) { return sliceOf(all, q.rank(), all.size()); };
    const Shape shape = concat(q.shape, counts.shape);
    const Tensor ranks = call.builder().compute(shape, [&](const Index& all) {
      const Expr given = cast(cast(q(sliceOf(all, 0, q.rank())), x.dtype), DType::F64);
      const Expr share = call.builder().check((given >= 0) & (given <= 1), given,
                                              "a quantile must be between 0 and 1");
      const Expr top = cast(maximum(counts(rowOf(all)) - 1, 0), DType::F64);
      return cast(cast(share * top, mathType(x.dtype)), DType::F64);
    });
    const auto inRow = [&](const Expr& whole) {
      return clamp(cast(whole, DType::I64), 0, indexValue(x.size(-1) - 1));
    };
    const auto element =
        elementsNear(x, map({ranks}, [&](const Scalars& rank) { return inRow(floor(rank[0])); }));
    const Tensor result = call.builder().compute(shape, [&](const Index& all) {
      const Expr rank = ranks(all);
      const auto at = [&](const Expr& whole) { return widen(element(all, inRow(whole))); };
      const Expr weight = method == "midpoint" ? constant(mathType(x.dtype), 0.5)
                                               : cast(rank - floor(rank), mathType(x.dtype));
      Expr value = lerp(at(floor(rank)), at(ceil(rank)), weight);
      if (method == "lower") value = at(floor(rank));
      if (method == "higher") value = at(ceil(rank));
      if (method == "nearest") value = at(round(rank));
      if (!skipsNan) value = select(counts(rowOf(all)) < indexValue(x.size(-1)), NAN, value);
      return cast(value, x.dtype);
    });
    // Only dimensions of size 1 come, go or move.
    return reshape(result, call.traced().shape);
  };
}

Tensor searchSorted(const Call& call, const Tensor& sequence, const Tensor& values) {
  const DType dtype = resultType({sequence, values});
  const bool right = call.flag("right") || (call.has("side") && call.text("side") == "right");
  const int last = sequence.rank() - 1;
  for (int d = 0; d < last; ++d) {
    call.builder().require(equal(sequence.shape[d], values.size(d)), "sizes {0} and {1} must match",
                           sequence.shape[d], values.size(d));
  }
  return call.builder().compute(values.shape, [&](const Index& i) {
    const Expr value = widen(cast(values(i), dtype));
    const Expr position = partitionPoint(sequence.size(-1), [&](const Sym& k) {
      const Index at = concat(sliceOf(i, 0, last), {k});
      const Expr element =
          call.has("sorter")
              ? call.builder().lookup(call.tensor("sorter")(at), sequence.size(-1), false,
                                      [&](const Sym& j) { return sequence(with(at, last, j)); })
              : sequence(at);
      const Expr bound = widen(cast(element, dtype));
      return ~(right ? bound > value : bound >= value);
    });
    return cast(position, call.flag("out_int32") ? DType::I32 : DType::I64);
  });
}

Tensor isIn(const Call& call) {
  // Below this, comparing with each candidate is quicker than sorting them.
  constexpr int64_t kWorthSorting = 64;
  const Tensor x = call.self();
  const Tensor given = call.tensor(call.parameters().at(1).name);
  const DType dtype = resultType({x, given});
  Tensor candidates = flattened(convert(given, dtype));
  const Sym count = candidates.numel();
  const bool sorts = count.hint() >= kWorthSorting;
  if (sorts) candidates = takeLast(candidates, argsort(candidates));
  return map({x}, [&](const Scalars& e) {
    const Expr value = widen(cast(e[0], dtype));
    const auto candidate = [&](const Sym& k) { return widen(candidates({k})); };
    const auto bisect = [&] {
      const Expr place = partitionPoint(count, [&](const Sym& k) { return candidate(k) < value; });
      const Expr nearest = let(minimum(place, indexValue(count - 1)), count, candidate);
      return guarded(less(0, count), eq(nearest, value), 0);
    };
    const Expr found =
        sorts ? bisect()
              : reduce(Op::Or, {count}, [&](const Index& k) { return eq(candidate(k[0]), value); });
    return call.flag("invert") ? ~found : found;
  });
}

}  // namespace

Tensor argsort(const Tensor& x, bool descending) { return argsortFirst(x, x.size(-1), descending); }

Tensor argsortFirst(const Tensor& x, const Sym& count, bool descending) {
  return sortedRun(x, descending, count, std::nullopt);
}

Expr elementAt(const Tensor& x, const Index& index, int axis, const Expr& position) {
  return let(position, x.shape.at(axis), [&](const Sym& k) { return x(with(index, axis, k)); });
}

Tensor takeLast(const Tensor& x, const Tensor& positions) {
  return x.builder->compute(
      positions.shape, [&](const Index& i) { return elementAt(x, i, x.rank() - 1, positions(i)); });
}

Expr partitionPoint(const Sym& length, const std::function<Expr(const Sym&)>& isBefore) {
  // No memory holds a longer tensor.
  constexpr int64_t kLongest = (int64_t{1} << 40) - 1;
  Expr low = ir::indexValue(0);
  Expr high = indexValue(length);
  for (int64_t left = std::min(length.bounds().max, kLongest); left > 0; left /= 2) {
    const Expr middle = (low + high) >> 1;
    const Expr goesUp =
        (low < high) & let(minimum(middle, indexValue(length - 1)), length, isBefore);
    high = select(goesUp, high, middle);
    low = select(goesUp, middle + 1, low);
  }
  return guarded(less(0, length), low, 0);
}

void addSortingOperators(OperatorTable& ops) {
  ops.add({"sort (self, dim=-1, descending=False)",
           "sort.stable (self, stable, dim=-1, descending=False)"},
          sort);
  ops.add({"argsort (self, dim=-1, descending=False)",
           "argsort.stable (self, stable, dim=-1, descending=False)"},
          [](const Call& c) { return sort(c).tensors[1]; });
  ops.add("msort (self)", [](const Call& c) {
    const Tensor rows = moveDim(atLeast(c.self(), 1), 0, -1);
    return reshape(moveDim(takeLast(rows, argsort(rows)), -1, 0), c.self().shape);
  });
  ops.add("topk (self, k, dim=-1, largest=True, sorted=True)", topK);
  ops.add("kthvalue (self, k, dim=-1, keepdim=False)", kthValue);
  ops.add("mode (self, dim=-1, keepdim=False)", mode);
  for (const bool skipsNan : {false, true}) {
    const char* prefix = skipsNan ? "nan" : "";
    ops.add({fmt::format("{}median (self)", prefix),
             fmt::format("{}median.dim (self, dim, keepdim=False)", prefix)},
            median(skipsNan));
    ops.add(fmt::format("{0}quantile {0}quantile.scalar "
                        "(self, q, dim=None, keepdim=False, interpolation='linear')",
                        prefix),
            quantile(skipsNan));
  }
  ops.add(
      "searchsorted.Tensor searchsorted.Scalar "
      "(sorted_sequence, self, out_int32=False, right=False, side=None, sorter=None)",
      [](const Call& c) { return searchSorted(c, c.tensor("sorted_sequence"), c.tensor("self")); });
  ops.add("bucketize.Tensor bucketize.Scalar (self, boundaries, out_int32=False, right=False)",
          [](const Call& c) { return searchSorted(c, c.tensor("boundaries"), c.self()); });
  ops.add({"isin.Tensor_Tensor (elements, test_elements, assume_unique=False, invert=False)",
           "isin.Tensor_Scalar (elements, test_element, assume_unique=False, invert=False)",
           "isin.Scalar_Tensor (element, test_elements, assume_unique=False, invert=False)"},
          isIn);
}

}  // namespace aotc::lowering
