// Resizing images. Every filter is separable, so it is applied to one dimension at a time, from a
// table of weights that is prepared ahead when the sizes are fixed.
#include <algorithm>
#include <bit>
#include <cmath>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/filters.h"
#include "lowering/ops/sampling.h"
#include "lowering/ops/sorting.h"
#include "lowering/ops/strips.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// With fewer channels side by side, a vector across them would be mostly empty.
constexpr int64_t kShortestRun = 8;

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
  Sym shrinks = 1;
  for (const Resize& resize : resizes) {
    const Sym own =
        resize.factor ? (*resize.factor <= 1 ? 1 : 0) : lessEqual(resize.to, resize.from);
    shrinks = both(shrinks, own);
  }
  for (Resize& resize : resizes) resize.onlyShrinks = shrinks;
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
  const auto source = [&](const Sym& result) {
    const Expr position = exact ? resize.real(result) + 0.5 : resize.real(result);
    Expr scaled = cast(position * resize.step(), DType::I64);
    if (exact) return scaled;
    const Sym keeps = both(shortcuts, equal(resize.to, resize.from));
    const Sym doubles = both(shortcuts, equal(resize.to, 2 * resize.from));
    return select(condition(keeps), indexValue(result),
                  select(condition(doubles), indexValue(floorDiv(result, 2)), scaled));
  };
  const Tensor sources = x.builder->stored({resize.to}, {0}, [&](const Index& i) {
    return clamp(source(i[0]), 0, indexValue(resize.from - 1));
  });
  return x.builder->compute(shape, [&](const Index& i) {
    return elementAt(x, i, resize.axis, sources({i[resize.axis]}));
  });
}

Tensor nearest(const Call& call, size_t dims, bool exact) {
  Tensor x = call.self();
  const std::vector<Resize> resizes = resizesOf(call, dims);
  const Sym shortcuts = takesShortcuts(x, resizes);
  for (const Resize& resize : resizes) x = nearestAlong(x, resize, exact, shortcuts);
  return x;
}

Tensor filterAlong(const Tensor& x, const Resize& resize, const Filter& filter) {
  return x.builder->compute(with(x.shape, resize.axis, resize.to), [&](const Index& i) {
    const Sym& result = i[resize.axis];
    const auto term = [&](const Sym& tap) {
      const Expr element = atClamped(filter.first({result}) + indexValue(tap), resize.from,
                                     [&](const Sym& k) { return x(with(i, resize.axis, k)); });
      return cast(element, filter.weights.dtype) * filter.weights({result, tap});
    };
    const Sym taps = filter.weights.size(1);
    if (filter.counts) {
      return atClamped((*filter.counts)({result}), taps + 1, [&](const Sym& count) {
        return reduce(Op::Add, {taps},
                      [&](const Index& k) { return guarded(less(k[0], count), term(k[0]), 0); });
      });
    }
    Expr sum = term(0);
    for (int64_t tap = 1; tap < taps.hint(); ++tap) sum = sum + term(tap);
    return sum;
  });
}

/// Makes the filter's tables, and gives what applies them.
ImagePass passAlong(Resize resize, FilterOf filterOf, bool bytes) {
  if (!bytes) {
    return [resize, filter = filterOf(resize)](const Tensor& x) {
      return filterAlong(x, resize, filter);
    };
  }
  resize.dtype = DType::F64;
  return [resize, fixed = toFixedPoint(filterOf(resize), resize)](const Tensor& x) {
    return map({filterAlong(x, resize, fixed.filter)}, [&](const Scalars& sum) {
      const Expr half = 1 << (fixed.fractionBits - 1);
      return cast(clamp((sum[0] + half) >> fixed.fractionBits, 0, 255), DType::U8);
    });
  };
}

Tensor filtered(const Call& call, size_t dims, FilterOf filterOf) {
  Tensor x = call.self();
  const bool bytes = x.dtype == DType::U8 && dims == 2 && filterOf != areaFilter;
  if (!bytes && !isFloat(x.dtype)) throw Unsupported("it takes floats, not {}", name(x.dtype));
  // These forms leave alone a dimension that keeps its size, whatever its scale factor.
  const bool skips = bytes || call.node().op().find("_aa.") != std::string::npos;
  // The pass along the last dimension gathers, so it is made while the image is smallest. Bytes are
  // rounded after each pass, and so keep eager's order.
  std::vector<Resize> resizes = resizesOf(call, dims);
  if (bytes || resizes[0].onlyShrinks.hint() == 0) std::ranges::reverse(resizes);
  const bool isChannelsLast = dims == 2 && hasMemoryFormat(x, "channels_last");
  const bool hasRuns = isChannelsLast && x.size(1).hint() >= kShortestRun;
  for (const Resize& resize : resizes) {
    // Without a factor, the filter itself leaves bytes as they are.
    const bool tests = skips && (!bytes || resize.factor || resize.from == resize.to);
    const Sym keeps = tests ? equal(resize.from, resize.to) : 0;
    const ImagePass filter = passAlong(resize, filterOf, bytes);
    const ImagePass pass = [&](const Tensor& image) {
      const Tensor resized = filter(image);
      return call.builder().compute(resized.shape, [&](const Index& i) {
        return guarded(keeps, cast(image(i), resized.dtype), resized(i));
      });
    };
    // Bytes and long windows are worth turning the image for.
    const bool turns = skips && resize.axis == 3 && !hasRuns && keeps != 1;
    x = turns ? alongStrips(x, resize.to, isChannelsLast, pass) : pass(x);
  }
  return convert(x, call.self().dtype);
}

void addBothForms(OperatorTable& ops, std::string_view name, size_t dims, std::string_view options,
                  const Lowering& lower) {
  ops.add(fmt::format("{} (self, output_size, {}{})", name, options, kScaleParameters.at(dims - 1)),
          lower);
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
  const auto add = [&](std::string_view name, size_t dims, FilterOf filterOf) {
    addBothForms(ops, name, dims, filterOf == areaFilter ? "" : "align_corners, ",
                 [=](const Call& c) { return filtered(c, dims, filterOf); });
  };
  for (const auto& [name, dims, filterOf] : kFilteredResizes) add(name, dims, filterOf);
  add("_upsample_inter_area2d", 2, areaFilter);
}

}  // namespace aotc::lowering
