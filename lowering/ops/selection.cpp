// Operators whose results have sizes that depend on data.
#include "lowering/ops/selection.h"

#include "lowering/ops/elementwise.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/sorting.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// The last element of a running count, or 0.
Sym measureTotal(const Tensor& counts, int64_t hint) {
  const Sym length = counts.numel();
  const Tensor total = counts.builder->compute(
      {}, [&](const Index&) { return guarded(less(0, length), counts({length - 1}), 0); });
  return counts.builder->measure(total, hint);
}

/// For each of `count` places, the run that it is in, or the number of runs if it follows them all.
Tensor runsOfPlaces(const Tensor& ends, const Sym& count) {
  constexpr int64_t kMostBisected = 255;
  Builder& builder = *ends.builder;
  if (ends.numel().bounds().max <= kMostBisected) {
    return builder.compute({count}, [&](const Index& i) {
      return partitionPoint(ends.numel(),
                            [&](const Sym& k) { return ends({k}) <= indexValue(i[0]); });
    });
  }
  // The last of the runs that end at a place marks it. The others go to one more place at the end.
  const Tensor blank = builder.compute({count + 1}, [](const Index&) { return ir::indexValue(0); });
  const auto target = [&](const Index& i) {
    const Expr spare = indexValue(count);
    const Expr next = guarded(less(i[0] + 1, ends.numel()), ends({i[0] + 1}), spare);
    return elementAt(blank, i, 0, select(ends(i) < next, clamp(ends(i), 0, spare), spare));
  };
  const Tensor marks = builder.scatter(
      blank, ends.shape, target, [](const Index& i, const Expr&) { return indexValue(i[0] + 1); },
      false);
  return scan(narrow(marks, 0, 0, count), 0, DType::I64, ir::indexValue(0),
              [&](const Index& i, const Expr& previous) { return maximum(previous, marks(i)); });
}

/// For a u32, how many bits are set in each field of 1, 2, 4, 8, 16 and 32 bits.
std::vector<Expr> fieldCounts(const Expr& word) {
  std::vector<Expr> counts = {word};
  for (int width = 1; const double low : {0x55555555, 0x33333333, 0x0f0f0f0f, 0x00ff00ff, 0xffff}) {
    counts.push_back((counts.back() & low) + ((counts.back() >> width) & low));
    width *= 2;
  }
  return counts;
}

/// The position of the set bit that has `rank` others below it, by bisection.
Expr nthSetBit(const Expr& word, Expr rank) {
  const std::vector<Expr> counts = fieldCounts(word);
  Expr position = constant(DType::U32, 0);
  for (int level = 4; level >= 0; --level) {
    const int width = 1 << level;
    const Expr below = (counts[level] >> position) & ((1 << width) - 1);
    position = select(below <= rank, position + width, position);
    rank = select(below <= rank, rank - below, rank);
  }
  return position;
}

/// The positions of the first `wanted` true elements, then -1s; or of all. The flags are packed
/// into words, so that only one in so many is counted in order.
Tensor positionsOfTrue(const Tensor& mask, const std::optional<Sym>& wanted) {
  constexpr int64_t kBits = 32;
  Builder& builder = *mask.builder;
  const Tensor flags = flattened(convert(mask, DType::Bool));
  const Sym length = flags.numel();
  const Tensor words = builder.compute({ceilDiv(length, kBits)}, [&](const Index& i) {
    return reduce(Op::Or, {kBits}, [&](const Index& k) {
      const Sym position = i[0] * kBits + k[0];
      const Expr bit = cast(flags({position}), DType::U32) << cast(indexValue(k[0]), DType::U32);
      return guarded(less(position, length), bit, 0);
    });
  });
  const Tensor ends = runningCount(
      map({words}, [](const Scalars& word) { return fieldCounts(word[0]).back(); }), 0);
  const Sym count = wanted ? *wanted : measureTotal(ends, length.hint());
  const Tensor runs = runsOfPlaces(ends, count);
  return builder.compute({count}, [&](const Index& i) {
    const Expr position = let(runs(i), words.numel(), [&](const Sym& run) {
      const Expr fromEnd = cast(ends({run}) - indexValue(i[0]), DType::U32);
      const Expr bit = nthSetBit(words({run}), fieldCounts(words({run})).back() - fromEnd);
      return indexValue(run * kBits) + cast(bit, DType::I64);
    });
    if (!wanted) return position;
    return apply(Op::If, {runs(i) < indexValue(words.numel()), position, ir::indexValue(-1)});
  });
}

Tensors columnsOf(const Tensor& matrix) {
  Tensors columns;
  for (int64_t d = 0; d < matrix.size(1).hint(); ++d) columns.push_back(selectAt(matrix, 1, d));
  return columns;
}

Tensor nonzero(const Tensor& x) { return coordinates(allTrue(x), x.shape); }

/// `x` and `mask`, broadcast together.
std::pair<Tensor, Tensor> maskedOperands(const Call& call) {
  const Shape shape =
      broadcastShapes(call.builder(), {call.self().shape, call.tensor("mask").shape});
  return {expand(call.self(), shape), expand(call.tensor("mask"), shape)};
}

Tensor maskedScatter(const Call& call) {
  const auto [x, mask] = maskedOperands(call);
  const Tensor source = flattened(call.tensor("source"));
  const Tensor counts = reshape(runningCount(flattened(mask), 0), x.shape);
  const Expr available = indexValue(source.numel());
  return map({x, mask, counts}, [&](const Scalars& e) {
    const Expr next = elementAt(source, {0}, 0, clamp(e[2] - 1, 0, available - 1));
    const Expr value =
        select(cast(e[1], DType::Bool), guarded(less(0, source.numel()), next, 0), e[0]);
    return call.builder().check(e[2] <= available, value,
                                "the source has fewer elements than the mask selects");
  });
}

/// Each position in `repeats`, as many times as it says there.
Tensor repeatedPositions(const Call& call, const Tensor& repeats) {
  Builder& builder = call.builder();
  const Tensor ends =
      runningCount(map({repeats},
                       [&](const Scalars& n) {
                         return builder.check(n[0] >= 0, n[0], "a number of repeats is negative");
                       }),
                   0);
  Sym total = measureTotal(ends, ends.numel().hint());
  if (call.has("output_size")) {
    builder.require(equal(total, call.size("output_size")),
                    "the repeats add up to {0}, but output_size is {1}", total,
                    call.size("output_size"));
    total = call.size("output_size");
  }
  return runsOfPlaces(ends, total);
}

/// The slices of `x` along `axis` at `positions`, which are known to be in range.
Tensor slicesAt(const Tensor& x, int axis, const Tensor& positions) {
  return x.builder->compute(with(x.shape, axis, positions.numel()), [&](const Index& i) {
    return elementAt(x, i, axis, positions({i[axis]}));
  });
}

Tensor repeatInterleave(const Call& call) {
  const Tensor x = call.has("dim") ? call.self() : flattened(call.self());
  const int d = call.has("dim") ? x.axis(call.integer("dim")) : 0;
  if (const auto* count = call.arg("repeats").getIf<Sym>()) {
    call.builder().require(lessEqual(0, *count), "cannot repeat {0} times", *count);
    return call.builder().compute(with(x.shape, d, x.shape.at(d) * *count), [&](const Index& i) {
      return x(with(i, d, floorDiv(i[d], *count)));
    });
  }
  return slicesAt(x, d, repeatedPositions(call, expand(call.tensor("repeats"), {x.size(d)})));
}

/// For each element of a matrix, how many distinct smaller ones its row has.
Tensor denseRanks(const Tensor& x) {
  const Tensor order = argsort(x);
  const Tensor sorted = takeLast(x, order);
  const Tensor ranks =
      scan(sorted, 1, DType::I64, ir::indexValue(0), [&](const Index& i, const Expr& previous) {
        const Expr before = widen(sorted({i[0], max(i[1] - 1, 0)}));
        return previous + cast(ne(widen(sorted(i)), before) & condition(less(0, i[1])), DType::I64);
      });
  const Tensor blank = x.builder->compute(x.shape, [](const Index&) { return ir::indexValue(0); });
  return x.builder->scatter(
      blank, x.shape, [&](const Index& i) { return elementAt(blank, i, 1, order(i)); },
      [&](const Index& i, const Expr&) { return ranks(i); }, false);
}

/// The positions that sort the rows of a matrix as words. Each round merges the ranks of two
/// neighbouring columns into one.
Tensor sortRows(const Tensor& rows) {
  const std::optional<int64_t> width = rows.size(1).constant();
  if (!width) throw Unsupported("the slices that it compares must be of a fixed size");
  Tensor keys = transpose(rows, 0, 1);
  for (int64_t columns = *width; columns > 1; columns = (columns + 1) / 2) {
    const Tensor ranks = denseRanks(keys);
    keys = rows.builder->compute({(columns + 1) / 2, rows.size(0)}, [&](const Index& i) {
      return ranks({i[0] * 2, i[1]}) * indexValue(rows.size(0)) +
             ranks({min(i[0] * 2 + 1, columns - 1), i[1]});
    });
  }
  return argsort(flattened(keys));
}

/// The distinct slices, the inverse and the counts. Those not asked for are empty.
Results unique(const Call& call, bool sorts) {
  Builder& builder = call.builder();
  const Tensor x = call.has("dim") ? call.self() : flattened(call.self());
  const int d = call.has("dim") ? x.axis(call.integer("dim")) : 0;
  const Sym length = x.size(d);
  const Tensor rows = reshape(moveDim(x, d, 0), {length, product(without(x.shape, d))});
  const Tensor order =
      sorts && rows.numel() != 0
          ? sortRows(rows)
          : builder.compute({length}, [](const Index& i) { return indexValue(i[0]); });
  const Tensor sorted = slicesAt(rows, 0, order);
  const Tensor isFirst = builder.compute({length}, [&](const Index& i) {
    return condition(equal(i[0], 0)) | reduce(Op::Or, {rows.size(1)}, [&](const Index& k) {
             return ne(widen(sorted({i[0], k[0]})), widen(sorted({max(i[0] - 1, 0), k[0]})));
           });
  });
  const Tensor groups = runningCount(isFirst, 0);
  const Tensor starts = allTrue(isFirst);
  const Sym count = starts.numel();

  const auto zeros = [&](const Sym& size) {
    return builder.compute({size}, [](const Index&) { return ir::indexValue(0); });
  };
  const Tensor blank = zeros(length);
  const Tensor inverse = builder.scatter(
      blank, {length}, [&](const Index& i) { return elementAt(blank, i, 0, order(i)); },
      [&](const Index& i, const Expr&) { return groups(i) - 1; }, false);
  const Tensor counts = builder.compute({count}, [&](const Index& i) {
    return guarded(less(i[0] + 1, count), starts({i[0] + 1}), indexValue(length)) - starts(i);
  });
  Tensors results = {slicesAt(x, d, takeLast(order, starts)),
                     call.has("dim") ? inverse : reshape(inverse, call.self().shape), counts};
  results.resize(call.node().results.size());
  for (size_t n = 1; n < results.size(); ++n) {
    if (call.traced(n).shape == Shape{0}) results[n] = zeros(0);
  }
  return results;
}

/// The tuples of positions that rise, strictly unless they may repeat.
Tensor combinations(const Call& call) {
  const Tensor x = call.self();
  const int64_t r = call.integer("r");
  if (r == 0) return clone(narrow(x, 0, 0, 0));
  const Tensor rises = call.builder().compute(Shape(r, x.numel()), [&](const Index& i) {
    Sym holds = 1;
    for (int64_t d = 1; d < r; ++d) {
      holds = both(holds, lessEqual(i[d - 1] + (call.flag("with_replacement") ? 0 : 1), i[d]));
    }
    return condition(holds);
  });
  return map({nonzero(rises)}, [&](const Scalars& at) { return elementAt(x, {0}, 0, at[0]); });
}

}  // namespace

Tensor firstTrue(const Tensor& mask, const Sym& count) { return positionsOfTrue(mask, count); }
Tensor allTrue(const Tensor& mask) { return positionsOfTrue(mask, std::nullopt); }

Tensor coordinates(const Tensor& positions, const Shape& shape) {
  return positions.builder->compute({positions.numel(), std::ssize(shape)}, [&](const Index& i) {
    Expr rest = positions({i[0]});
    Expr chosen = rest;
    for (auto d = std::ssize(shape) - 1; d >= 0; --d) {
      const Expr above = rest / indexValue(shape[d]);
      chosen = select(condition(equal(i[1], d)),
                      d == 0 ? rest : rest - above * indexValue(shape[d]), chosen);
      rest = above;
    }
    return chosen;
  });
}

void addSelectionOperators(OperatorTable& ops) {
  ops.add("nonzero argwhere (self)", [](const Call& c) { return nonzero(c.self()); });
  ops.add({"nonzero_numpy (self)", "where (condition)"},
          [](const Call& c) { return columnsOf(nonzero(atLeast(c.self(), 1))); });
  ops.add("nonzero_static (self, size, fill_value=-1)", [](const Call& c) {
    const Tensor positions = firstTrue(c.self(), c.size("size"));
    return map({unsqueeze(positions, 1), coordinates(positions, c.self().shape)},
               [&](const Scalars& e) {
                 return select(e[0] < 0, c.scalar("fill_value", DType::I64), e[1]);
               });
  });
  ops.add("masked_select (self, mask)", [](const Call& c) {
    const auto [x, mask] = maskedOperands(c);
    return takeLast(flattened(x), allTrue(mask));
  });
  ops.add("masked_scatter (self, mask, source)", maskedScatter);
  ops.add("repeat_interleave.Tensor (repeats, output_size=None)",
          [](const Call& c) { return convert(repeatedPositions(c, c.self()), c.self().dtype); });
  ops.add(
      "repeat_interleave.self_int repeat_interleave.self_Tensor "
      "(self, repeats, dim=None, output_size=None)",
      repeatInterleave);
  ops.add({"_unique (self, sorted=True, return_inverse=False)",
           "_unique2 (self, sorted=True, return_inverse=False, return_counts=False)",
           "unique_dim (self, dim, sorted=True, return_inverse=False, return_counts=False)"},
          [](const Call& c) { return unique(c, true); });
  ops.add({"unique_consecutive (self, return_inverse=False, return_counts=False, dim=None)",
           "unique_dim_consecutive (self, dim, return_inverse=False, return_counts=False)"},
          [](const Call& c) { return unique(c, false); });
  ops.add("combinations (self, r=2, with_replacement=False)", combinations);
}

}  // namespace aotc::lowering
