// Transposed convolutions.
#include "lowering/ops/conv.h"
#include "lowering/ops/matmul.h"

namespace aotc::lowering {
namespace {

/// Along one dimension of a transposed convolution, the results that lie `first` to `first + count`
/// past a multiple of the stride, in the padded image. Each is made by so many taps.
struct Phases {
  Sym first;
  Sym count;
  Sym taps;
};

/// Without dilation, each phase is a plain convolution at stride 1, with its taps mirrored. Those
/// that have as many taps are channels of one. The element of `image` has to be in these phases.
ElementFn convolvePhases(const Tensor& input, const Tensor& weight, const Window& window,
                         const Sym& groups, const Shape& image, const std::vector<Phases>& phases) {
  const size_t dims = window.dims();
  Window plain{.stride = Shape(dims, 1), .dilation = window.dilation};
  Shape channels = {groups};
  Shape places;
  Index skipped;
  for (size_t d = 0; d < dims; ++d) {
    const auto placeOf = [&](const Sym& position) {
      return floorDiv(position + window.padding[d] - phases[d].first, window.stride[d]);
    };
    skipped.push_back(placeOf(window.stride[d] - phases[d].count));
    places.push_back(placeOf(image[d] - 1) - skipped[d] + 1);
    plain.kernel.push_back(phases[d].taps);
    plain.padding.push_back(plain.span(d) - 1 - skipped[d]);
    channels.push_back(phases[d].count);
  }
  channels.push_back(weight.size(1));
  const Sym inputs = floorDiv(weight.size(0), groups);
  const Tensor mirrored = input.builder->compute(
      concat({product(channels), inputs}, plain.kernel), [&](const Index& i) {
        const Index channel = unflatten(i[0], channels);
        Index source = {channel[0] * inputs + i[1], channel.back()};
        for (size_t d = 0; d < dims; ++d) {
          const Sym tap = phases[d].taps - 1 - i[d + 2];
          source.push_back(tap * window.stride[d] + phases[d].first + channel[d + 1]);
        }
        return weight(source);
      });
  const Tensor sums = sumWindows(input, mirrored, {}, plain, groups, places);
  return [=](const Index& i) {
    const Index own = unflatten(i[1], {groups, weight.size(1)});
    Index channel = {own[0]};
    Index place;
    for (size_t d = 0; d < dims; ++d) {
      const Sym padded = i[d + 2] + window.padding[d];
      channel.push_back(mod(padded, window.stride[d]) - phases[d].first);
      place.push_back(floorDiv(padded, window.stride[d]) - skipped[d]);
    }
    return sums(concat({i[0], flatten(concat(channel, {own[1]}), channels)}, place));
  };
}

/// The sums for all phases of the dimensions after those that `chosen` has.
ElementFn convolveByPhase(const Tensor& input, const Tensor& weight, const Window& window,
                          const Sym& groups, const Shape& image,
                          const std::vector<Phases>& chosen = {}) {
  const size_t d = chosen.size();
  if (d == window.dims()) return convolvePhases(input, weight, window, groups, image, chosen);
  const auto next = [&](const Phases& phases) {
    return convolveByPhase(input, weight, window, groups, image, concat(chosen, {phases}));
  };
  const Sym& stride = window.stride[d];
  const Sym taps = floorDiv(window.kernel[d], stride);
  const Sym longer = mod(window.kernel[d], stride);
  if (longer == 0) return next({0, stride, taps});
  const ElementFn early = next({0, longer, taps + 1});
  const ElementFn late = next({longer, stride - longer, taps});
  return [=](const Index& i) {
    return guarded(less(mod(i[d + 2] + window.padding[d], stride), longer), early(i), late(i));
  };
}

/// Phases multiply some zeros around the image, which counts if that is small. Shares take memory
/// for every tap, which counts for more if there are many.
bool suitsPhases(const Tensor& input, const Tensor& weight, const Window& window,
                 const Sym& groups) {
  constexpr int64_t kPixelsPerTap = 6;
  constexpr int64_t kMostShares = int64_t{1} << 24;
  const Sym shares = product(without(input.shape, 1)) * groups * product(without(weight.shape, 0));
  for (size_t d = 0; d < window.dims(); ++d) {
    const Sym& stride = window.stride[d];
    if (stride == 1) continue;
    const std::optional<int64_t> taps = floorDiv(window.kernel[d], stride).constant();
    if (window.dilation[d] != 1 || !window.kernel[d].constant() || taps.value_or(0) < 1 ||
        (input.shape[d + 2].hint() < (*taps - 1) * kPixelsPerTap && shares.hint() <= kMostShares)) {
      return false;
    }
  }
  return true;
}

/// One product gives what each input adds through each tap, and each result then sums its share: no
/// zeros are multiplied.
ElementFn convolveByShares(const Tensor& input, const Tensor& weight, const Window& window,
                           const Sym& groups) {
  Builder& builder = *input.builder;
  const Sym inputs = floorDiv(weight.size(0), groups);
  const Sym outputs = weight.size(1);
  const Shape places = spatial(input.shape);
  const Shape columns = concat(window.kernel, {outputs});
  const Tensor rows = builder.view(
      input, concat(concat({groups, input.size(0)}, places), {inputs}), [&](const Index& i) {
        return concat({i[1], i[0] * inputs + i.back()}, beforeLast(spatial(i), 1));
      });
  const Tensor taps = builder.view(weight, {groups, inputs, product(columns)}, [&](const Index& i) {
    const Index column = unflatten(i[2], columns);
    return concat({i[0] * inputs + i[1], column.back()}, beforeLast(column, 1));
  });
  const Tensor shares = multiplyRows(rows, taps);
  return [=](const Index& i) {
    const Index channel = unflatten(i[1], {groups, outputs});
    return window.sumAt(spatial(i), places, [&](const Index& place, const Index& tap) {
      const Sym column = flatten(concat(tap, {channel[1]}), columns);
      return shares(concat(concat({channel[0], i[0]}, place), {column}));
    });
  };
}

}  // namespace

Tensor convolveTransposed(const Tensor& input, const Tensor& weight,
                          const std::optional<Tensor>& bias, const Window& window,
                          const Sym& groups, const Shape& image) {
  requireChannels(input, weight.size(0));
  const ElementFn sums = suitsPhases(input, weight, window, groups)
                             ? convolveByPhase(input, weight, window, groups, image)
                             : convolveByShares(input, weight, window, groups);
  const Shape shape = concat({input.size(0), groups * weight.size(1)}, image);
  return input.builder->compute(shape, [&](const Index& i) {
    const Expr sum = sums(i);
    return cast(bias ? sum + cast((*bias)({i[1]}), sum.dtype()) : sum, input.dtype);
  });
}

}  // namespace aotc::lowering
