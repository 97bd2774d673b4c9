// Sampling an image at coordinates held in a tensor.
#include <algorithm>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/sampling.h"
#include "lowering/ops/window.h"

namespace aotc::lowering {
namespace {

/// These two are numbered as in ATen.
enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

/// One dimension of the image. Its elements lie at whole coordinates.
struct Ruler {
  Sym size;
  Padding padding;
  bool alignsCorners;
  DType dtype;

  Expr length() const { return cast(indexValue(size), dtype); }

  /// From the grid's range of -1 to 1.
  Expr coordinate(const Expr& normalized) const {
    return alignsCorners ? (normalized + 1) * ((length() - 1) * 0.5)
                         : (normalized + 1) * (length() * 0.5) - 0.5;
  }

  /// Where padding sends a coordinate. Both modes that move it send NaN to 0.
  Expr padded(const Expr& x) const {
    if (padding == Padding::Zeros) return x;
    const Expr moved = padding == Padding::Reflection ? reflected(x) : x;
    return minimum(select(moved > 0, moved, 0), length() - 1);
  }

  Expr reflected(const Expr& x) const {
    const double edge = alignsCorners ? 0 : -0.5;
    const Expr period = (alignsCorners ? length() - 1 : length()) * 2;
    const Expr distance = abs(x - edge);
    const Expr rest = distance - trunc(distance / period) * period;
    return minimum(rest, period - rest) + edge;
  }

  /// The index at a whole coordinate, or -1 if that is outside.
  Expr index(const Expr& whole) const {
    return cast(select((whole >= 0) & (whole < length()), whole, -1), DType::I64);
  }
};

/// Along one dimension, the elements that each sample draws on. Both are [batch, place..., tap].
struct Taps {
  Tensor indices;
  Tensor weights;
};

Taps tapsAlong(const Tensor& grid, int64_t component, const Ruler& ruler, Interpolation mode) {
  const int64_t count = mode == Interpolation::Cubic ? 4 : mode == Interpolation::Linear ? 2 : 1;
  const Shape shape = with(grid.shape, grid.rank() - 1, count);
  const auto center = [&](const Index& i) {
    const Expr x = ruler.coordinate(cast(grid(with(i, i.size() - 1, component)), ruler.dtype));
    return mode == Interpolation::Cubic ? x : ruler.padded(x);
  };
  const auto offset = [&](const Index& i) {
    return cast(indexValue(i.back() - (mode == Interpolation::Cubic ? 1 : 0)), ruler.dtype);
  };
  const auto index = [&](const Index& i) {
    if (mode == Interpolation::Nearest) return ruler.index(round(center(i)));
    const Expr whole = floor(center(i)) + offset(i);
    return ruler.index(mode == Interpolation::Cubic ? ruler.padded(whole) : whole);
  };
  const auto weight = [&](const Index& i) {
    if (mode == Interpolation::Nearest) return constant(ruler.dtype, 1);
    const Expr distance = abs(center(i) - floor(center(i)) - offset(i));
    if (mode == Interpolation::Linear) return 1 - distance;
    return select(isNan(distance), distance, cubicWeight(distance, kCubicSharpness));
  };
  // With the taps outermost, vectors run along the places.
  Order order = rowMajor(shape.size());
  std::ranges::rotate(order, order.end() - 1);
  return {grid.builder->stored(shape, order, index), grid.builder->stored(shape, order, weight)};
}

Tensor gridSample(const Call& call) {
  const Tensor x = call.self();
  const Tensor grid = call.tensor("grid");
  Builder& builder = call.builder();
  const int64_t modeNumber = call.integer("interpolation_mode");
  const int64_t paddingNumber = call.integer("padding_mode");
  if (modeNumber < 0 || modeNumber > 2 || paddingNumber < 0 || paddingNumber > 2) {
    throw Unsupported("modes {} and {} are not known", modeNumber, paddingNumber);
  }
  builder.require(equal(x.size(0), grid.size(0)), "there are {0} images but {1} grids", x.size(0),
                  grid.size(0));
  const int dims = x.rank() - 2;
  std::vector<Taps> taps;
  for (int d = 0; d < dims; ++d) {
    const Ruler ruler{.size = x.shape[d + 2],
                      .padding = static_cast<Padding>(paddingNumber),
                      .alignsCorners = call.flag("align_corners"),
                      .dtype = mathType(x.dtype)};
    builder.require(less(0, ruler.size), "an empty image cannot be sampled");
    // The grid lists the last dimension first.
    taps.push_back(tapsAlong(grid, dims - 1 - d, ruler, static_cast<Interpolation>(modeNumber)));
  }
  const Shape shape = inserted(beforeLast(grid.shape, 1), 1, x.size(1));
  return builder.compute(shape, [&](const Index& i) {
    const ElementFn blend = [&](const Index& source) {
      if (source.size() == x.shape.size()) return widen(x(source));
      const Taps& along = taps[source.size() - 2];
      std::optional<Expr> sum;
      for (int64_t tap = 0; tap < along.indices.size(-1).hint(); ++tap) {
        const Index at = concat(without(i, 1), {tap});
        const Expr element = atClamped(along.indices(at), x.shape[source.size()],
                                       [&](const Sym& k) { return blend(concat(source, {k})); });
        // For a coordinate that is not finite, eager gives NaN in two dimensions and 0 in three.
        const Expr outside = along.indices(at) < 0;
        const Expr term = dims == 2 ? select(outside, 0, element) * along.weights(at)
                                    : select(outside, 0, element * along.weights(at));
        sum = sum ? *sum + term : term;
      }
      return *sum;
    };
    return cast(blend({i[0], i[1]}), x.dtype);
  });
}

Tensor affineGrid(const Call& call) {
  const Tensor theta = call.self();
  const Shape size = call.sizes("size");
  const Shape image = lastOf(size, size.size() - 2);
  const auto dims = std::ssize(image);
  const DType dtype = mathType(theta.dtype);
  call.builder().require(equal(theta.size(0), size[0]), "there are {0} transforms for {1} images",
                         theta.size(0), size[0]);
  const auto normalized = [&](const Sym& position, const Sym& count) {
    const Sym span = call.flag("align_corners") ? max(count - 1, 1) : count;
    return cast(indexValue(2 * position + 1 - count), dtype) / cast(indexValue(span), dtype);
  };
  return call.builder().compute(concat(concat({size[0]}, image), {dims}), [&](const Index& i) {
    Expr sum = widen(theta({i[0], i.back(), dims}));
    for (int64_t d = 0; d < dims; ++d) {
      sum = sum + widen(theta({i[0], i.back(), dims - 1 - d})) * normalized(i[d + 1], image[d]);
    }
    return cast(sum, theta.dtype);
  });
}

}  // namespace

void addGridOperators(OperatorTable& ops) {
  ops.add(
      "grid_sampler grid_sampler_2d grid_sampler_3d (input, grid, interpolation_mode, "
      "padding_mode, align_corners)",
      gridSample);
  ops.add("affine_grid_generator (theta, size, align_corners)", affineGrid);
}

}  // namespace aotc::lowering
