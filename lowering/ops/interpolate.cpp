// Resizing images. Every filter is separable, so it is applied to one dimension at a time, from a
// table of weights that is prepared ahead when the sizes are fixed.
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/sampling.h"
#include "lowering/ops/views.h"
#include "lowering/ops/window.h"

namespace aotc::lowering {
namespace {

/// How one dimension is resized.
struct Resize {
  Builder* builder;
  int axis;
  Sym from;
  Sym to;
  /// Where it is given, it places the samples, whatever the rounding of `to`.
  std::optional<double> factor;
  bool alignsCorners;
  /// Of coordinates and weights.
  DType dtype;

  Expr real(const Sym& number) const { return cast(indexValue(number), dtype); }

  /// The distance between results, in elements of the input.
  Expr step() const {
    if (alignsCorners) return select(condition(less(1, to)), real(from - 1) / real(to - 1), 0);
    return factor ? constant(dtype, 1 / *factor) : real(from) / real(to);
  }
  /// A whole number that is at least `step()` and at least 1.
  Sym longestStep() const {
    if (alignsCorners) return max(ceilDiv(from - 1, max(to - 1, 1)), 1);
    return factor ? static_cast<int64_t>(std::ceil(1 / *factor)) : max(ceilDiv(from, to), 1);
  }
  /// Where a result lies, with the input's elements at whole numbers.
  Expr source(const Sym& result) const {
    return alignsCorners ? step() * real(result) : step() * (real(result) + 0.5) - 0.5;
  }
};

Sym scaledSize(const Sym& size, double factor) {
  if (factor == std::floor(factor)) return size * static_cast<int64_t>(factor);
  const Sym scaled = apply(ir::AtomKind::FloatMul,
                           {apply(ir::AtomKind::ToFloat, {size}), std::bit_cast<int64_t>(factor)});
  return max(apply(ir::AtomKind::FloatToInt, {scaled}), 0);
}

std::optional<double> scaleFactor(const Call& call, size_t d, size_t dims) {
  const std::vector<Parameter>& parameters = call.parameters();
  const bool listed = parameters.back().name == "scale_factors";
  const Arg& given = call.arg(parameters.at(parameters.size() - (listed ? 1 : dims - d)).name);
  if (given.isNone()) return std::nullopt;
  const Tensor number = call.tensorOf(listed ? given.get<Arg::List>().at(d) : given);
  const Expr factor = cast(number({}), DType::F64);
  if (factor->op != Op::Constant) throw Unsupported("a scale factor may not depend on the inputs");
  return factor->real > 0 ? std::optional(factor->real) : std::nullopt;
}

std::vector<Resize> resizesOf(const Call& call, size_t dims) {
  const Tensor x = call.self();
  std::vector<Resize> resizes;
  for (size_t d = 0; d < dims; ++d) {
    const int axis = x.axis(static_cast<int64_t>(d) + 2);
    const std::optional<double> factor = scaleFactor(call, d, dims);
    if (!factor && !call.has("output_size")) throw Unsupported("it has no size and no scale");
    const Sym from = x.shape[axis];
    const Sym to =
        call.has("output_size") ? call.sizes("output_size", dims).at(d) : scaledSize(from, *factor);
    call.builder().require(both(less(0, from), less(0, to)), "cannot resize {0} elements to {1}",
                           from, to);
    resizes.push_back({.builder = &call.builder(),
                       .axis = axis,
                       .from = from,
                       .to = to,
                       .factor = factor,
                       .alignsCorners = call.flag("align_corners"),
                       .dtype = x.dtype == DType::F64 ? DType::F64 : DType::F32});
  }
  return resizes;
}

/// Eager has two kernels for images of two or three dimensions, and one of them disregards a scale
/// factor that leaves the size the same or twice as large. This is when it takes that one.
Sym takesShortcuts(const Tensor& x, const std::vector<Resize>& resizes) {
  if (resizes.size() == 1) return 0;
  constexpr int64_t kSmallImage = 128;
  Sym sides;
  for (const Resize& resize : resizes) sides = sides + resize.to;
  const Sym channelsLast = hasMemoryFormat(x, "channels_last") ? less(3, x.size(1)) : 0;
  return resizes.size() == 2 ? either(channelsLast, lessEqual(sides, kSmallImage)) : channelsLast;
}

Tensor nearestAlong(const Tensor& x, const Resize& resize, bool exact, const Sym& shortcuts) {
  const Shape shape = with(x.shape, resize.axis, resize.to);
  // Float arithmetic is exact for powers of two.
  const int64_t ratio = exactDiv(resize.to, resize.from).value_or(0).constant().value_or(0);
  if (std::has_single_bit(static_cast<uint64_t>(ratio)) &&
      resize.factor.value_or(static_cast<double>(ratio)) == static_cast<double>(ratio)) {
    return x.builder->compute(shape, [&](const Index& i) {
      return x(with(i, resize.axis, floorDiv(i[resize.axis], ratio)));
    });
  }
  const Tensor sources = x.builder->compute({resize.to}, [&](const Index& i) {
    const Expr position = exact ? resize.real(i[0]) + 0.5 : resize.real(i[0]);
    const Expr scaled = cast(position * resize.step(), DType::I64);
    if (exact) return scaled;
    const Sym keeps = both(shortcuts, equal(resize.to, resize.from));
    const Sym doubles = both(shortcuts, equal(resize.to, 2 * resize.from));
    return select(condition(keeps), indexValue(i[0]),
                  select(condition(doubles), indexValue(floorDiv(i[0], 2)), scaled));
  });
  return x.builder->compute(shape, [&](const Index& i) {
    return atClamped(sources({i[resize.axis]}), resize.from,
                     [&](const Sym& k) { return x(with(i, resize.axis, k)); });
  });
}

Tensor nearest(const Call& call, size_t dims, bool exact) {
  Tensor x = call.self();
  const std::vector<Resize> resizes = resizesOf(call, dims);
  const Sym shortcuts = takesShortcuts(x, resizes);
  for (const Resize& resize : resizes) x = nearestAlong(x, resize, exact, shortcuts);
  return x;
}

/// Each result is a weighted sum of neighbouring elements; those past an edge repeat it.
struct Filter {
  Tensor first;    ///< [result]
  Tensor weights;  ///< [result, tap]
  /// [result]: how many taps count. All do if there is none.
  std::optional<Tensor> counts;
};

Filter linearFilter(const Resize& resize) {
  const auto source = [&](const Sym& result) {
    return select(condition(equal(resize.from, resize.to)), resize.real(result),
                  maximum(resize.source(result), 0));
  };
  const Tensor first = resize.builder->compute({resize.to}, [&](const Index& i) {
    return minimum(cast(source(i[0]), DType::I64), indexValue(resize.from - 1));
  });
  return {first, resize.builder->compute({resize.to, 2}, [&](const Index& i) {
            const Expr fraction = clamp(source(i[0]) - cast(first({i[0]}), resize.dtype), 0, 1);
            return select(condition(equal(i[1], 0)), 1 - fraction, fraction);
          })};
}

Filter cubicFilter(const Resize& resize) {
  const Tensor first = resize.builder->compute({resize.to}, [&](const Index& i) {
    return minimum(cast(floor(resize.source(i[0])), DType::I64), indexValue(resize.from - 1)) - 1;
  });
  return {first, resize.builder->compute({resize.to, 4}, [&](const Index& i) {
            const Expr before = cast(first({i[0]}) + 1, resize.dtype);
            const Expr fraction = clamp(resize.source(i[0]) - before, 0, 1);
            return cubicWeight(abs(fraction - resize.real(i[1] - 1)), kCubicSharpness);
          })};
}

/// Stretches `curve`, which is 0 beyond `radius`, to cover all that a result stands for.
Filter antialiasing(const Resize& resize, int64_t radius,
                    const std::function<Expr(const Expr&)>& curve) {
  Builder& builder = *resize.builder;
  const Sym taps = min(2 * radius * resize.longestStep() + 1, resize.from);
  const Expr stretch = maximum(resize.step(), 1);
  const Expr reach = stretch * static_cast<double>(radius);
  const auto center = [&](const Sym& result) {
    return resize.step() * (resize.real(result) + 0.5);
  };
  const Tensor first = builder.compute({resize.to}, [&](const Index& i) {
    return maximum(cast(center(i[0]) - reach + 0.5, DType::I64), 0);
  });
  const Tensor counts = builder.compute({resize.to}, [&](const Index& i) {
    return minimum(cast(center(i[0]) + reach + 0.5, DType::I64), indexValue(resize.from)) -
           first(i);
  });
  const Tensor raw = builder.compute({resize.to, taps}, [&](const Index& i) {
    const Expr position = cast(first({i[0]}) + indexValue(i[1]), resize.dtype);
    return select(indexValue(i[1]) < counts({i[0]}),
                  curve(abs((position - center(i[0]) + 0.5) / stretch)), 0);
  });
  const Tensor weights = builder.compute(raw.shape, [&](const Index& i) {
    const Expr total = reduce(Op::Add, {taps}, [&](const Index& k) { return raw({i[0], k[0]}); });
    return select(eq(total, 0), raw(i), raw(i) / total);
  });
  return {first, weights, counts};
}

Expr sinc(const Expr& x) {
  const Expr angle = x * std::numbers::pi;
  return select(eq(x, 0), 1, sin(angle) / angle);
}

Tensor filterAlong(const Tensor& x, const Resize& resize, const Filter& filter) {
  return x.builder->compute(with(x.shape, resize.axis, resize.to), [&](const Index& i) {
    const Sym& result = i[resize.axis];
    const auto term = [&](const Index& tap) {
      const Expr element = atClamped(filter.first({result}) + indexValue(tap[0]), resize.from,
                                     [&](const Sym& k) { return x(with(i, resize.axis, k)); });
      const Expr weighted = widen(element) * filter.weights({result, tap[0]});
      return filter.counts ? select(indexValue(tap[0]) < (*filter.counts)({result}), weighted, 0)
                           : weighted;
    };
    const Sym taps = filter.weights.size(1);
    if (filter.counts) {
      // Eager's antialiasing leaves alone a dimension that keeps its size.
      return guarded(equal(resize.from, resize.to), widen(x(i)), reduce(Op::Add, {taps}, term));
    }
    Expr sum = term({0});
    for (int64_t tap = 1; tap < taps.hint(); ++tap) sum = sum + term({tap});
    return sum;
  });
}

Lowering filtered(size_t dims, const std::function<Filter(const Resize&)>& filterOf) {
  return [=](const Call& call) {
    Tensor x = call.self();
    if (!isFloat(x.dtype)) {
      throw Unsupported("only floats can be interpolated; convert the {} image", name(x.dtype));
    }
    const std::vector<Resize> resizes = resizesOf(call, dims);
    for (size_t d = dims; d-- > 0;) x = filterAlong(x, resizes[d], filterOf(resizes[d]));
    return convert(x, call.self().dtype);
  };
}

void addBothForms(OperatorTable& ops, std::string_view name, size_t dims, std::string_view options,
                  const Lowering& lower) {
  constexpr std::array kScales = {"scales=None", "scales_h=None, scales_w=None",
                                  "scales_d=None, scales_h=None, scales_w=None"};
  ops.add(fmt::format("{} (self, output_size, {}{})", name, options, kScales.at(dims - 1)), lower);
  ops.add(fmt::format("{}.vec (input, output_size, {}scale_factors)", name, options), lower);
}

}  // namespace

void addInterpolationOperators(OperatorTable& ops) {
  for (size_t dims = 1; dims <= 3; ++dims) {
    addBothForms(ops, fmt::format("upsample_nearest{}d", dims), dims, "",
                 [=](const Call& c) { return nearest(c, dims, false); });
    addBothForms(ops, fmt::format("_upsample_nearest_exact{}d", dims), dims, "",
                 [=](const Call& c) { return nearest(c, dims, true); });
  }
  const auto add = [&](std::string_view name, size_t dims,
                       const std::function<Filter(const Resize&)>& filterOf) {
    addBothForms(ops, name, dims, "align_corners, ", filtered(dims, filterOf));
  };
  add("upsample_linear1d", 1, linearFilter);
  add("upsample_bilinear2d", 2, linearFilter);
  add("upsample_trilinear3d", 3, linearFilter);
  add("upsample_bicubic2d", 2, cubicFilter);
  add("_upsample_bilinear2d_aa", 2, [](const Resize& resize) {
    return antialiasing(resize, 1, [](const Expr& x) { return maximum(1 - x, 0); });
  });
  add("_upsample_bicubic2d_aa", 2, [](const Resize& resize) {
    return antialiasing(resize, 2, [](const Expr& x) { return cubicWeight(x, -0.5); });
  });
  add("_upsample_lanczos2d_aa", 2, [](const Resize& resize) {
    return antialiasing(resize, 3,
                        [](const Expr& x) { return select(x < 3, sinc(x) * sinc(x / 3), 0); });
  });
}

}  // namespace aotc::lowering
