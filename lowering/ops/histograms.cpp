// Operators that count elements into bins.
#include <cmath>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/sorting.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// The total weight in each of `count` bins. An element whose bin is `count` is left out.
Tensor tally(const Tensor& bins, const Sym& count, const std::optional<Tensor>& weights) {
  Builder& builder = *bins.builder;
  const DType dtype = weights ? DType::F64 : DType::I64;
  const Tensor zeros =
      builder.compute({count + 1}, [&](const Index&) { return constant(dtype, 0); });
  const Tensor totals = builder.scatter(
      zeros, bins.shape, [&](const Index& i) { return elementAt(zeros, i, 0, bins(i)); },
      [&](const Index& i, const Expr& old) {
        return weights ? old + cast((*weights)(i), dtype) : old + 1;
      },
      false);
  return narrow(totals, 0, 0, count);
}

Tensor binCount(const Call& call) {
  const Tensor x = convert(call.self(), DType::I64);
  const Tensor needed = map({x}, [&](const Scalars& e) {
    return call.builder().check(e[0] >= 0, e[0] + 1, "bincount takes no negative numbers");
  });
  const Sym count = max(measureGreatest(needed, x.numel().hint()), call.size("minlength"));
  return convert(tally(x, count, call.optionalTensor("weights")), call.traced().dtype);
}

struct Range {
  Expr low;
  Expr high;
};

/// The least and the greatest element of a vector, or `whenEmpty`.
Range rangeOf(const Tensor& x, const Range& whenEmpty) {
  const auto extreme = [&](Op combine, const Expr& otherwise) {
    const Tensor found =
        Axes::from(x, 0).reduce(combine, [&](const Index& i) { return cast(x(i), DType::F64); });
    return select(condition(less(0, x.numel())), found({0}), otherwise);
  };
  return {extreme(Op::Min, whenEmpty.low), extreme(Op::Max, whenEmpty.high)};
}

/// Checks the range, and widens one of no width by `margin` on each side.
Range usable(Builder& builder, const Range& range, double margin) {
  const Expr low = builder.check(math::isFinite(range.low) & math::isFinite(range.high), range.low,
                                 "the range of a histogram is not finite");
  const Expr isPoint = eq(low, range.high);
  return {select(isPoint, low - margin, low), select(isPoint, low + margin, range.high)};
}

Tensor histc(const Call& call) {
  const Tensor x = flattened(call.self());
  const Sym count = call.size("bins");
  const Range given = {call.scalar("min", DType::F64), call.scalar("max", DType::F64)};
  const Range range =
      usable(call.builder(), given.low == given.high ? rangeOf(x, given) : given, 1);
  const Tensor bins = map({x}, [&](const Scalars& e) {
    // Eager rounds each step to the dtype, which decides the bin of an element near an edge.
    const auto rounded = [&](const Expr& step) { return widen(cast(step, x.dtype)); };
    const Expr value = widen(e[0]);
    const Expr low = rounded(range.low);
    const Expr high = rounded(range.high);
    const Expr scaled = rounded(rounded(value - low) * rounded(indexValue(count)));
    const Expr place = rounded(scaled / rounded(high - low));
    return select((value >= low) & (value <= high),
                  clamp(cast(place, DType::I64), 0, indexValue(count - 1)), indexValue(count));
  });
  return convert(tally(bins, count, std::nullopt), x.dtype);
}

/// The edges of the bins for the coordinate numbered `n`.
Tensor edgesOf(const Call& call, const Tensor& coordinate, size_t n) {
  const Arg& bins = call.arg("bins");
  const auto* list = bins.getIf<Arg::List>();
  const Arg& own = list != nullptr ? list->at(n) : bins;
  const auto* count = own.getIf<Sym>();
  if (count == nullptr) return clone(call.tensorOf(own));
  Range range = rangeOf(coordinate, {constant(DType::F64, 0), constant(DType::F64, 1)});
  if (call.has("range")) {
    const Tensors ends = call.tensors("range");
    range = {cast(ends.at(2 * n)({}), DType::F64), cast(ends.at(2 * n + 1)({}), DType::F64)};
  }
  range = usable(call.builder(), range, 0.5);
  return call.builder().compute({*count + 1}, [&](const Index& i) {
    const Expr share = cast(indexValue(i[0]), DType::F64) / cast(indexValue(*count), DType::F64);
    return cast(lerp(range.low, range.high, share), coordinate.dtype);
  });
}

/// Of points, one to a row. Gives the histogram, then the edges along each dimension.
Tensors histogram(const Call& call, const Tensor& points) {
  Builder& builder = call.builder();
  Tensors edges;
  Shape shape;
  for (int64_t d = 0; d < points.size(1).hint(); ++d) {
    edges.push_back(edgesOf(call, selectAt(points, 1, d), d));
    shape.push_back(edges.back().numel() - 1);
  }
  const Tensor bins = builder.compute({points.size(0)}, [&](const Index& i) {
    Expr bin = ir::indexValue(0);
    Expr isInside = ir::condition(1);
    for (int64_t d = 0; d < std::ssize(edges); ++d) {
      const Expr value = widen(points({i[0], d}));
      const auto isBelow = [&](const Sym& k) { return widen(edges[d]({k})) <= value; };
      isInside = isInside & isBelow(0) & (value <= widen(edges[d]({shape[d]})));
      bin = bin * indexValue(shape[d]) + partitionPoint(shape[d], isBelow) - 1;
    }
    return select(isInside, bin, indexValue(product(shape)));
  });
  const auto weights =
      call.has("weight") ? std::optional(flattened(call.tensor("weight"))) : std::nullopt;
  const Tensor totals = reshape(convert(tally(bins, product(shape), weights), DType::F64), shape);
  const Tensor all = sumOver(totals, Axes::from(totals, 0), DType::F64);
  const Tensor result = builder.compute(shape, [&](const Index& i) {
    if (!call.flag("density")) return cast(totals(i), points.dtype);
    Expr density = totals(i) / all.broadcast(i);
    for (size_t d = 0; d < edges.size(); ++d) {
      density =
          density / (cast(edges[d]({i[d] + 1}), DType::F64) - cast(edges[d]({i[d]}), DType::F64));
    }
    return cast(density, points.dtype);
  });
  return concat({result}, edges);
}

}  // namespace

void addHistogramOperators(OperatorTable& ops) {
  ops.add("bincount (self, weights=None, minlength=0)", binCount);
  ops.add("histc (self, bins=100, min=0, max=0)", histc);
  ops.add({"histogram.bin_ct (self, bins=100, range=None, weight=None, density=False)",
           "histogram.bins_tensor (self, bins, weight=None, density=False)"},
          [](const Call& c) { return histogram(c, reshape(c.self(), {c.self().numel(), 1})); });
  ops.add(
      "histogramdd histogramdd.int_bins histogramdd.TensorList_bins "
      "(self, bins, range=None, weight=None, density=False)",
      [](const Call& c) {
        const Tensor x = c.self();
        return histogram(c, reshape(x, {product(without(x.shape, x.rank() - 1)), x.size(-1)}));
      });
}

}  // namespace aotc::lowering
