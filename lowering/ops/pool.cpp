// Pooling over sliding, adaptive and fractional windows, and its inverses.
#include "lowering/ops/copies.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"
#include "lowering/ops/window.h"

namespace aotc::lowering {
namespace {

/// Which elements of `x` go into each element of a result. Pooling is over the last dimensions.
struct Regions {
  Tensor x;
  Shape places;
  /// The size of the largest region.
  Shape taps;
  /// `use` of the index of a tap of the region of a result, or `outside` if it has no such tap.
  std::function<Expr(const Index& result, const Index& tap, const ElementFn& use,
                     const Expr& outside)>
      visit;

  size_t dims() const { return places.size(); }
  Shape shape() const { return concat(beforeLast(x.shape, dims()), places); }

  Expr combine(Op op, DType dtype, const Index& result, const ElementFn& element) const {
    return reduce(op, taps, [&](const Index& tap) {
      return visit(result, tap, element, identityOf(op, dtype));
    });
  }
  Expr combine(Op op, const Index& result) const {
    return combine(op, mathType(x.dtype), result, [&](const Index& i) { return widen(x(i)); });
  }
};

Shape imageOf(const Tensor& x, size_t dims) {
  if (x.shape.size() < dims) throw Unsupported("its input has only {} dimensions", x.rank());
  return lastOf(x.shape, dims);
}

Window slidingWindow(const Call& call, size_t dims) {
  return Window::of(call, call.sizes("kernel_size", dims));
}

Regions sliding(const Call& call, size_t dims) {
  const Tensor x = call.self();
  const Window window = slidingWindow(call, dims);
  return {
      .x = x,
      .places = window.places(call.builder(), imageOf(x, dims), call.flag("ceil_mode")),
      .taps = window.kernel,
      .visit = [=](const Index& i, const Index& tap, const ElementFn& use, const Expr& outside) {
        const Index source = concat(beforeLast(i, dims), window.position(lastOf(i, dims), tap));
        return guarded(isInside(x, source, x.rank() - static_cast<int>(dims)), use(source),
                       outside);
      }};
}

/// Regions that cover an image as evenly as they can, and overlap where they must. The relation is
/// symmetric: with the two shapes exchanged, it gives the regions that a position lies in.
struct Cover {
  Shape image;
  Shape places;

  Sym start(const Index& place, size_t d) const { return floorDiv(place[d] * image[d], places[d]); }
  Sym length(const Index& place, size_t d) const {
    return ceilDiv((place[d] + 1) * image[d], places[d]) - start(place, d);
  }
  Sym area(const Index& place) const {
    Sym area = 1;
    for (size_t d = 0; d < place.size(); ++d) area = area * length(place, d);
    return area;
  }

  Regions of(const Tensor& x) const {
    const size_t dims = image.size();
    Shape widest;
    for (size_t d = 0; d < dims; ++d) {
      const std::optional<Sym> even = places[d] == 0 ? 1 : exactDiv(image[d], places[d]);
      widest.push_back(even.value_or(ceilDiv(image[d], places[d]) + 1));
    }
    return {.x = x,
            .places = places,
            .taps = widest,
            .visit = [*this, dims](const Index& i, const Index& tap, const ElementFn& use,
                                   const Expr& outside) {
              Index source = beforeLast(i, dims);
              Sym inside = 1;
              for (size_t d = 0; d < dims; ++d) {
                source.push_back(start(lastOf(i, dims), d) + tap[d]);
                inside = both(inside, less(tap[d], length(lastOf(i, dims), d)));
              }
              return guarded(inside, use(source), outside);
            }};
  }
};

Cover adaptiveCover(const Call& call, size_t dims) {
  const Shape image = imageOf(call.self(), dims);
  call.builder().require(less(0, product(image)), "an empty image cannot be pooled");
  return {image, call.sizes("output_size", dims)};
}

/// Where the windows start along one dimension, as [batch..., channel, place].
Tensor fractionalStarts(const Tensor& samples, const Sym& slack, const Sym& count) {
  const auto real = [&](const Sym& n) { return widen(cast(indexValue(n), samples.dtype)); };
  const auto rounded = [&](const Expr& x) { return widen(cast(x, samples.dtype)); };
  return samples.builder->compute(concat(samples.shape, {count}), [&](const Index& i) {
    const Expr sample = widen(samples(beforeLast(i, 1)));
    const Expr step = rounded(real(slack) / real(count - 1));
    const Expr start = cast(rounded(rounded(real(i.back()) + sample) * step), DType::I64) -
                       cast(rounded(sample * step), DType::I64);
    return select(condition(equal(i.back(), count - 1)), indexValue(slack), start);
  });
}

Regions fractional(const Call& call, size_t dims) {
  const Tensor x = call.self();
  const Shape image = imageOf(x, dims);
  const Shape kernel = call.sizes("kernel_size", dims);
  const Shape places = call.sizes("output_size", dims);
  Tensor samples = call.tensor("random_samples");
  if (x.shape.size() == dims + 1) samples = selectAt(samples, 0, 0);
  call.builder().require(lessEqual(x.size(0), samples.size(0)),
                         "there are random samples for {0} of {1} images", samples.size(0),
                         x.size(0));
  Tensors starts;
  for (size_t d = 0; d < dims; ++d) {
    call.builder().require(lessEqual(places.at(d) + kernel.at(d) - 1, image[d]),
                           "{0} windows do not fit in a size of {1}", places[d], image[d]);
    // In two dimensions, and only there, the samples come width first.
    const auto which = static_cast<int64_t>(dims == 2 ? 1 - d : d);
    starts.push_back(
        fractionalStarts(selectAt(samples, -1, which), image[d] - kernel[d], places[d]));
  }
  return {.x = x,
          .places = places,
          .taps = kernel,
          .visit = [=](const Index& i, const Index& tap, const ElementFn& use, const Expr&) {
            const Index plane = beforeLast(i, dims);
            const ElementFn extend = [&](const Index& source) {
              const size_t d = source.size() - plane.size();
              if (d == dims) return use(source);
              return x.builder->lookup(
                  starts[d](concat(plane, {i[source.size()]})), image[d] - kernel[d] + 1, false,
                  [&](const Sym& start) { return extend(concat(source, {start + tap[d]})); });
            };
            return extend(plane);
          }};
}

/// The greatest of each region and, if the overload gives it, where in the image that is: at the
/// last NaN, or failing that at the first of its equals.
Results maxPool(const Call& call, const Regions& regions) {
  const Tensor& x = regions.x;
  Builder& builder = call.builder();
  const Tensor most =
      builder.compute(regions.shape(), [&](const Index& i) { return regions.combine(Op::Max, i); });
  if (call.node().results.size() == 1) return convert(most, x.dtype);
  const Shape image = lastOf(x.shape, regions.dims());
  const Tensor positions = builder.compute(most.shape, [&](const Index& i) {
    const Expr least = regions.combine(Op::Min, DType::I64, i, [&](const Index& source) {
      const Expr element = widen(x(source));
      const Expr position = indexValue(flatten(lastOf(source, image.size()), image));
      return select(isNan(element), ~position,
                    select(eq(element, most(i)), position, identityOf(Op::Min, DType::I64)));
    });
    return select(least < 0, ~least, least);
  });
  return {convert(most, x.dtype), positions};
}

Expr divided(const Expr& sum, const Sym& count) {
  return sum / cast(indexValue(count), sum.dtype());
}

Tensor averagePool(const Regions& regions, const std::function<Sym(const Index&)>& count) {
  Builder& builder = *regions.x.builder;
  const Tensor sum =
      builder.compute(regions.shape(), [&](const Index& i) { return regions.combine(Op::Add, i); });
  return builder.compute(sum.shape, [&](const Index& i) {
    return cast(divided(sum(i), count(lastOf(i, regions.dims()))), regions.x.dtype);
  });
}

/// What the sum of the sliding window at `place` is divided by.
Sym divisor(const Call& call, const Index& place) {
  if (call.has("divisor_override")) return call.size("divisor_override");
  const size_t dims = place.size();
  const Window window = slidingWindow(call, dims);
  const bool countsPadding = call.flag("count_include_pad");
  if (countsPadding && !call.flag("ceil_mode")) return product(window.kernel);
  const Shape image = imageOf(call.tensor("self"), dims);
  const Index start = window.position(place, Index(dims));
  Sym area = 1;
  for (size_t d = 0; d < dims; ++d) {
    const Sym margin = countsPadding ? window.padding[d] : 0;
    area = area * (min(start[d] + window.kernel[d], image[d] + margin) - max(start[d], -margin));
  }
  return area;
}

/// For each element of `self`, sums `share(index of a gradient, position)` over the sliding windows
/// that hold it.
Tensor poolBackward(const Call& call, size_t dims,
                    const std::function<Expr(const Index&, const Index&)>& share) {
  const Tensor x = call.tensor("self");
  const Shape places = imageOf(call.tensor("grad_output"), dims);
  return call.builder().compute(x.shape, [&](const Index& i) {
    const Index position = lastOf(i, dims);
    const auto term = [&](const Index& place, const Index&) {
      return share(concat(beforeLast(i, dims), place), position);
    };
    return cast(slidingWindow(call, dims).sumAt(position, places, term), x.dtype);
  });
}

Tensor unpool(const Call& call, size_t dims) {
  const Tensor x = call.self();
  const Tensor positions = call.tensor("indices");
  const Shape image = call.sizes("output_size", dims);
  Builder& builder = call.builder();
  const Shape planes = beforeLast(broadcastShapes(builder, {x.shape, positions.shape}), dims);
  const Tensor zeros = builder.compute(concat(planes, {product(image)}),
                                       [&](const Index&) { return constant(x.dtype, 0); });
  const auto target = [&](const Index& i) {
    return builder.lookup(positions(i), product(image), false,
                          [&](const Sym& k) { return zeros(concat(beforeLast(i, dims), {k})); });
  };
  return reshape(
      builder.scatter(
          zeros, x.shape, target, [&](const Index& i, const Expr&) { return x(i); }, false),
      concat(planes, image));
}

void addGradients(OperatorTable& ops, size_t dims) {
  const auto declared = [&](std::string_view name, std::string_view rest) {
    return fmt::format("{} (grad_output, self{})", fmt::format(fmt::runtime(name), dims), rest);
  };
  ops.add(
      declared("avg_pool{}d_backward",
               ", kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override"),
      [=](const Call& c) {
        return poolBackward(c, dims, [&](const Index& i, const Index&) {
          return divided(widen(c.tensor("grad_output")(i)), divisor(c, lastOf(i, dims)));
        });
      });
  ops.add(declared("max_pool{}d_with_indices_backward",
                   ", kernel_size, stride, padding, dilation, ceil_mode, indices"),
          [=](const Call& c) {
            const Shape image = imageOf(c.tensor("self"), dims);
            return poolBackward(c, dims, [&](const Index& i, const Index& position) {
              return select(eq(c.tensor("indices")(i), indexValue(flatten(position, image))),
                            widen(c.tensor("grad_output")(i)), 0);
            });
          });
  ops.add(declared("_adaptive_avg_pool{}d_backward", ""), [=](const Call& c) {
    const Tensor gradient = c.tensor("grad_output");
    const Cover cover{imageOf(c.tensor("self"), dims), imageOf(gradient, dims)};
    const Regions holders = Cover{cover.places, cover.image}.of(gradient);
    return c.builder().compute(holders.shape(), [&](const Index& i) {
      const auto share = [&](const Index& source) {
        return divided(widen(gradient(source)), cover.area(lastOf(source, dims)));
      };
      return cast(holders.combine(Op::Add, mathType(gradient.dtype), i, share), gradient.dtype);
    });
  });
}

}  // namespace

void addPoolOperators(OperatorTable& ops) {
  for (size_t dims = 1; dims <= 3; ++dims) {
    constexpr std::string_view kWindow = "self, kernel_size, stride=[], padding=0";
    ops.add(fmt::format("max_pool{0}d max_pool{0}d_with_indices ({1}, dilation=1, ceil_mode=False)",
                        dims, kWindow),
            [=](const Call& c) { return maxPool(c, sliding(c, dims)); });
    ops.add(fmt::format("avg_pool{}d ({}, ceil_mode=False, count_include_pad=True{})", dims,
                        kWindow, dims > 1 ? ", divisor_override=None" : ""),
            [=](const Call& c) {
              return averagePool(sliding(c, dims),
                                 [&](const Index& place) { return divisor(c, place); });
            });
    ops.add(fmt::format("adaptive_max_pool{}d (self, output_size)", dims),
            [=](const Call& c) { return maxPool(c, adaptiveCover(c, dims).of(c.self())); });
    const Lowering adaptive = [=](const Call& c) {
      const Cover cover = adaptiveCover(c, dims);
      return averagePool(cover.of(c.self()), [&](const Index& place) { return cover.area(place); });
    };
    ops.add(fmt::format("adaptive_avg_pool{}d (self, output_size)", dims), adaptive);
    if (dims == 1) continue;

    ops.add(fmt::format("_adaptive_avg_pool{}d (self, output_size)", dims), adaptive);
    ops.add(fmt::format("fractional_max_pool{}d (self, kernel_size, output_size, random_samples)",
                        dims),
            [=](const Call& c) { return maxPool(c, fractional(c, dims)); });
    ops.add(fmt::format("max_unpool{}d (self, indices, output_size{})", dims,
                        dims == 3 ? ", stride, padding" : ""),
            [=](const Call& c) { return unpool(c, dims); });
    addGradients(ops, dims);
  }
}

}  // namespace aotc::lowering
