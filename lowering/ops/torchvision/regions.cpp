// Pooling regions of interest. Each region is cut into a grid of bins, and vectors run along the
// channels. The position-sensitive forms read other channels in each bin.
#include <array>
#include <limits>

#include "lowering/ops/reductions.h"
#include "lowering/ops/torchvision/bilinear.h"
#include "lowering/ops/torchvision/operators.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::torchvision {
namespace {

/// A call's images and regions. An axis is 0 for the height and 1 for the width.
class Regions {
 public:
  explicit Regions(const Call& call)
      : images(call.tensor("input")),
        dtype(mathType(images.dtype)),
        isSensitive(call.node().op().starts_with("torchvision.ps_")),
        call_(call),
        batch_(images.size(0)),
        rois_(call.tensor("rois")),
        bins_({call.size("pooled_height"), call.size("pooled_width")}) {
    if (images.rank() != 4 || rois_.rank() != 2 || !isFloat(images.dtype))
      throw Unsupported("it takes a batch of images and a matrix of regions, in floats");
    Builder& builder = call.builder();
    builder.require(equal(rois_.size(1), 5), "a region has {0} numbers instead of 5",
                    rois_.size(1));
    builder.require(less(0, images.size(2) * images.size(3)), "an empty image has no regions");
    if (!isSensitive) return;
    builder.require(equal(mod(images.size(1), product(bins_)), 0),
                    "{0} channels cannot be shared among {1} bins", images.size(1), product(bins_));
    const Shape split = {batch_, floorDiv(images.size(1), product(bins_)), product(bins_), size(0),
                         size(1)};
    images = reshape(transpose(reshape(images, split), 1, 2),
                     {batch_ * split[2], split[1], size(0), size(1)});
  }

  Sym count() const { return rois_.size(0); }
  const Sym& bins(int axis) const { return bins_[axis]; }
  const Sym& size(int axis) const { return images.shape[axis + 2]; }
  Expr real(const Sym& number) const { return cast(indexValue(number), dtype); }

  /// Where a region starts, or ends, at the scale of the images.
  Expr edge(const Sym& region, int axis, bool isEnd) const {
    return roundedProduct(cast(rois_({region, (isEnd ? 4 : 2) - axis}), dtype),
                          call_.scalar("spatial_scale", dtype));
  }

  /// A result. `element` gets its index, and the image and the channel that it is made from.
  Tensor pooled(const std::function<Expr(const Index&, const Index&)>& element) const {
    Builder& builder = call_.builder();
    // A bin's own channels stay in the cache while it is made for every region.
    const Order order = isSensitive ? Order{2, 3, 0, 1} : channelsLast();
    return builder.stored(shape(), order, [&](const Index& i) {
      return builder.lookup(rois_({i[0], 0}), batch_, false, [&](const Sym& image) {
        return element(i, {isSensitive ? image * product(bins_) + binOf(i) : image, i[1]});
      });
    });
  }

  /// The position-sensitive forms also give the channel that each element was made from.
  Results results(const Tensor& values) const {
    if (!isSensitive) return convert(values, images.dtype);
    return {convert(values, images.dtype), call_.builder().compute(shape(), [&](const Index& i) {
              return cast(indexValue(i[1] * product(bins_) + binOf(i)), DType::I32);
            })};
  }

  /// If it is position-sensitive, each image is split into one for each bin.
  Tensor images;
  /// Of coordinates and sums.
  DType dtype;
  bool isSensitive;

 private:
  Shape shape() const { return concat({count(), images.size(1)}, bins_); }
  Sym binOf(const Index& i) const { return flatten({i[2], i[3]}, bins_); }

  const Call& call_;
  Sym batch_;
  Tensor rois_;
  Shape bins_;
};

/// Combines `term` over a rectangle whose sides depend on data, and are at most `limits`.
Expr reduceWithin(Op combine, const Shape& limits, const std::array<Expr, 2>& sides,
                  const ElementFn& term) {
  const auto along = [&](int axis, const std::function<Expr(const Sym&)>& body) {
    return reduce(combine, {limits[axis]}, [&](const Index& k) {
      const Expr value = body(k[0]);
      return apply(Op::If,
                   {indexValue(k[0]) < sides.at(axis), value, identityOf(combine, value.dtype())});
    });
  };
  return along(0,
               [&](const Sym& h) { return along(1, [&](const Sym& w) { return term({h, w}); }); });
}

/// Along one axis, the evenly spaced points at which each bin is sampled.
struct Samples {
  /// [region]: how many a bin has, and the most that any has.
  Tensor counts;
  Sym limit;
  /// [region, bin, sample, 2]
  Taps taps;
};

Samples samplesAlong(const Call& call, const Regions& regions, int axis) {
  Builder& builder = call.builder();
  const bool isAligned = regions.isSensitive || call.flag("aligned");
  const auto edge = [&](const Sym& region, bool isEnd) {
    return regions.edge(region, axis, isEnd) - (isAligned ? 0.5 : 0);
  };
  const auto binSize = [&](const Sym& region) {
    const Expr length = edge(region, true) - edge(region, false);
    return (isAligned ? length : maximum(length, 1)) / regions.real(regions.bins(axis));
  };
  const int64_t ratio = call.integer("sampling_ratio");
  const Tensor counts = builder.compute({regions.count()}, [&](const Index& i) {
    if (ratio > 0) return ir::indexValue(ratio);
    constexpr double kLargestBin = 1 << 15;
    return builder.check(abs(binSize(i[0])) <= kLargestBin, cast(ceil(binSize(i[0])), DType::I64),
                         "a region is not finite, or is too large to sample at every pixel");
  });
  const Sym limit = ratio > 0 ? ratio : measureGreatest(counts, 2);

  const Expr size = regions.real(regions.size(axis));
  const auto position = [&](const Index& i) {
    return edge(i[0], false) + roundedProduct(regions.real(i[1]), binSize(i[0])) +
           (regions.real(i[2]) + 0.5) * binSize(i[0]) / cast(counts({i[0]}), regions.dtype);
  };
  // Up to a pixel beyond the image, a sample reads the edge.
  const auto clamped = [&](const Index& i) { return clamp(position(i), 0, size - 1); };
  const auto index = [&](const Index& i) {
    const Expr pixel = minimum(floor(clamped(i)) + regions.real(i[3]), size - 1);
    return cast(select((position(i) >= -1) & (position(i) <= size), pixel, -1), DType::I64);
  };
  const auto weight = [&](const Index& i) {
    const Expr fraction = clamped(i) - floor(clamped(i));
    return select(condition(equal(i[3], 0)), 1 - fraction, fraction);
  };
  const Shape shape = {regions.count(), regions.bins(axis), limit, 2};
  // With the regions innermost, vectors run along them.
  const Order order = {1, 2, 3, 0};
  return {
      counts, limit, {builder.stored(shape, order, index), builder.stored(shape, order, weight)}};
}

Results align(const Call& call) {
  const Regions regions(call);
  const Samples rows = samplesAlong(call, regions, 0);
  const Samples columns = samplesAlong(call, regions, 1);
  const Tensor x = forReadingPixels(
      regions.images, rows.taps.indices.numel() * 2 * regions.bins(1) * columns.limit);
  return regions.results(regions.pooled([&](const Index& i, const Index& plane) {
    const std::array sides = {rows.counts({i[0]}), columns.counts({i[0]})};
    const Expr sum = reduceWithin(Op::Add, {rows.limit, columns.limit}, sides, [&](const Index& k) {
      return interpolate(x, plane, rows.taps, {i[0], i[2], k[0]}, columns.taps, {i[0], i[3], k[1]});
    });
    const Expr count = sides[0] * sides[1];
    return sum / cast(regions.isSensitive ? count : maximum(count, 1), regions.dtype);
  }));
}

/// Along one axis, the whole pixels of each bin. Both are [region, bin].
struct Spans {
  Tensor starts;
  Tensor lengths;
  /// The greatest length.
  Sym limit;
};

Spans spansAlong(const Call& call, const Regions& regions, int axis) {
  const auto edge = [&](const Sym& region, bool isEnd) {
    const Expr exact = regions.edge(region, axis, isEnd);
    const Expr isNearerOut = abs(exact - trunc(exact)) >= 0.5;
    return trunc(exact) + copySign(cast(isNearerOut, regions.dtype), exact);
  };
  const auto bound = [&](const Index& i, bool isEnd) {
    const Expr length = edge(i[0], true) - edge(i[0], false) + (regions.isSensitive ? 0 : 1);
    const Expr binSize = maximum(length, 1) / regions.real(regions.bins(axis));
    const Expr pixel = edge(i[0], false) + (isEnd ? ceil(regions.real(i[1] + 1) * binSize)
                                                  : floor(regions.real(i[1]) * binSize));
    const Expr last = regions.real(regions.size(axis) - (regions.isSensitive ? 1 : 0));
    return cast(minimum(select(pixel > 0, pixel, 0), last), DType::I64);
  };
  const Shape shape = {regions.count(), regions.bins(axis)};
  const Tensor starts =
      call.builder().compute(shape, [&](const Index& i) { return bound(i, false); });
  const Tensor lengths = call.builder().compute(
      shape, [&](const Index& i) { return maximum(bound(i, true) - starts(i), 0); });
  const Sym likely = ceilDiv(regions.size(axis), 2 * regions.bins(axis)) + 1;
  return {starts, lengths, measureGreatest(lengths, likely.hint())};
}

Results pool(const Call& call) {
  const Regions regions(call);
  const Spans rows = spansAlong(call, regions, 0);
  const Spans columns = spansAlong(call, regions, 1);
  const Shape limits = {rows.limit, columns.limit};
  const Tensor x =
      forReadingPixels(regions.images, rows.starts.numel() * regions.bins(1) * product(limits));
  const auto sides = [&](const Index& i) {
    return std::array{rows.lengths({i[0], i[2]}), columns.lengths({i[0], i[3]})};
  };
  const auto area = [&](const Index& i) { return sides(i)[0] * sides(i)[1]; };
  // `term` gets each element of the bin, and its position in the image.
  const auto overBin = [&](Op combine, const Index& i, const Index& plane,
                           const std::function<Expr(const Expr&, const Expr&)>& term) {
    return reduceWithin(combine, limits, sides(i), [&](const Index& k) {
      return atClamped(rows.starts({i[0], i[2]}) + indexValue(k[0]), x.size(2), [&](const Sym& h) {
        return atClamped(columns.starts({i[0], i[3]}) + indexValue(k[1]), x.size(3),
                         [&](const Sym& w) {
                           return term(widen(x(concat(plane, {h, w}))),
                                       cast(indexValue(h * x.size(3) + w), DType::I32));
                         });
      });
    });
  };
  if (regions.isSensitive) {
    return regions.results(regions.pooled([&](const Index& i, const Index& plane) {
      const Expr sum = overBin(Op::Add, i, plane, [](const Expr& e, const Expr&) { return e; });
      return sum / cast(maximum(area(i), 1), regions.dtype);
    }));
  }

  // Eager starts from this, and passes over NaN. Where nothing exceeds it, the position is -1.
  constexpr double kLowest = std::numeric_limits<float>::lowest();
  const Tensor greatest = regions.pooled([&](const Index& i, const Index& plane) {
    const auto number = [](const Expr& e, const Expr&) { return select(e > kLowest, e, kLowest); };
    return select(eq(area(i), 0), 0, overBin(Op::Max, i, plane, number));
  });
  const Expr none = identityOf(Op::Min, DType::I32);
  const Tensor positions = regions.pooled([&](const Index& i, const Index& plane) {
    const Expr first = overBin(Op::Min, i, plane, [&](const Expr& e, const Expr& position) {
      return select(eq(e, greatest(i)) & (e > kLowest), position, none);
    });
    return select(eq(first, none), -1, first);
  });
  return {convert(greatest, x.dtype), positions};
}

}  // namespace

void addRegionOperators(OperatorTable& ops) {
  constexpr std::string_view kShared = "input, rois, spatial_scale, pooled_height, pooled_width";
  ops.add({fmt::format("torchvision::roi_align ({}, sampling_ratio, aligned)", kShared),
           fmt::format("torchvision::ps_roi_align ({}, sampling_ratio)", kShared)},
          align);
  ops.add(fmt::format("torchvision::roi_pool torchvision::ps_roi_pool ({})", kShared), pool);
}

}  // namespace aotc::lowering::torchvision
