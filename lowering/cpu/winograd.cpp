#include "lowering/cpu/winograd.h"

#include <algorithm>
#include <cmath>

#include "lowering/choices.h"
#include "lowering/cpu/contraction.h"
#include "lowering/ops/copies.h"

namespace aotc::lowering {
namespace {

using Scheme = WinogradScheme;

/// Of a group. Fewer would not fill a vector.
constexpr int64_t kFewestChannels = 16;

// Costs are counted in the multiply-adds of a product at its best.
/// For each element that a transform stores, or takes from the products.
constexpr double kTransformCost = 14;
constexpr double kLaunchCost = 500'000;
/// Reading a weight from memory takes as long as it takes to meet so many rows.
constexpr double kRowsPerRead = 26;
/// Starting a tile and storing it take as long as so much depth.
constexpr double kDepthPerTile = 12;

/// The sizes of a convolution under a plan. Each shape has one for each dimension of the window.
struct Geometry {
  Geometry(const Convolution& c, const WinogradPlan& plan) {
    for (size_t d = 0; d < plan.size(); ++d) {
      const std::optional<Scheme>& scheme = plan[d];
      points.emplace_back(scheme ? scheme->points() : 1);
      outputs.emplace_back(scheme ? scheme->outputs() : 1);
      taps.push_back(scheme ? 1 : c.kernel[d]);
      tiles.push_back(ceilDiv(c.places[d], outputs[d]));
      reach.push_back(scheme ? tiles[d] : c.reach(d));
    }
  }

  Shape points;
  /// Of one tile.
  Shape outputs;
  /// What is left of the window.
  Shape taps;
  Shape tiles;
  /// Of the transformed image.
  Shape reach;
};

double costOf(const Convolution& c, const WinogradPlan& plan) {
  const Geometry sizes(c, plan);
  const auto likely = [](const Sym& size) { return static_cast<double>(size.hint()); };
  // A batch that may change is as likely to be 1 as anything.
  const double images = likely(c.input.size(0).constant().value_or(1));
  const double rows = images * likely(product(sizes.tiles));
  const double points = likely(product(sizes.points));
  const double products = (std::max(rows, kRowsPerRead) + 4) * costOfColumns(c.outputsPerGroup) *
                          (likely(product(sizes.taps) * c.inputsPerGroup) + kDepthPerTile);
  const double read = images * likely(product(sizes.reach) * c.inputsPerGroup);
  const double written = points == 1 ? 0 : rows * likely(c.outputsPerGroup);
  return points * likely(c.groups) * (products + (read + written) * kTransformCost) +
         (points == 1 ? 0 : kLaunchCost);
}

/// Its error is then at most about five times that of a direct sum.
bool isAccurate(const WinogradPlan& plan) {
  int most = 1;
  int count = 0;
  for (const std::optional<Scheme>& scheme : plan) {
    if (!scheme) continue;
    most = std::max(most, scheme->points());
    ++count;
  }
  return count <= 1 || (count == 2 && most <= 6);
}

/// One element of a transform along every dimension that has a scheme. `element` gets the position
/// of an operand, which is 0 along the others.
Expr transformed(const WinogradPlan& plan,
                 Scheme::Line (Scheme::*transform)(const Scheme::Line&) const,
                 int (Scheme::*length)() const, const ElementFn& element, const Index& position) {
  const std::function<Expr(const Index&)> along = [&](const Index& later) {
    if (later.size() == plan.size()) return element(later);
    const size_t d = plan.size() - 1 - later.size();
    const std::optional<Scheme>& scheme = plan[d];
    if (!scheme) return along(inserted(later, 0, 0));
    Scheme::Line line;
    for (int i = 0; i < (*scheme.*length)(); ++i) line.push_back(along(inserted(later, 0, i)));
    return pick((*scheme.*transform)(line), position[d]);
  };
  return along({});
}

/// As [points..., image, reach..., channel].
Tensor transformImage(const Convolution& c, const WinogradPlan& plan, const Geometry& sizes) {
  const size_t dims = plan.size();
  const Shape shape =
      concat(concat(sizes.points, {c.input.size(0)}), concat(sizes.reach, {c.input.size(1)}));
  return c.builder.stored(shape, rowMajor(shape.size()), [&](const Index& i) {
    const auto pixel = [&](Index at) {
      for (size_t d = 0; d < dims; ++d) at[d] = at[d] + i[dims + 1 + d] * sizes.outputs[d];
      return paddedElement(c.input, c.unpadded(i[dims], i.back(), at), 2, constant(DType::F32, 0));
    };
    return transformed(plan, &Scheme::ofImage, &Scheme::points, pixel, i);
  });
}

/// As [points..., image, tiles..., group, output].
Tensor multiply(const Convolution& c, const WinogradPlan& plan, const Geometry& sizes,
                const Tensor& image) {
  const size_t dims = plan.size();
  const size_t group = 2 * dims + 1;
  Shape depth = sizes.taps;
  std::erase(depth, Sym(1));
  depth.push_back(c.inputsPerGroup);
  const auto tapOf = [&](const Index& k) {
    Index tap;
    auto next = k.begin();
    for (const Sym& taps : sizes.taps) tap.push_back(taps == 1 ? 0 : *next++);
    return tap;
  };
  const auto pixel = [&](const Index& i, const Index& k) {
    const Index at = c.tap(sliceOf(i, dims + 1, group), tapOf(k));
    return image(concat(concat(sliceOf(i, 0, dims + 1), at), {i[group] * depth.back() + k.back()}));
  };
  const auto weight = [&](const Index& i, const Index& k) {
    const auto tap = [&, direct = tapOf(k)](Index at) {
      for (size_t d = 0; d < dims; ++d) at[d] = at[d] + direct[d];
      const Index channels = {i[group] * c.outputsPerGroup + i.back(), k.back()};
      return cast(c.weight(concat(channels, at)), DType::F64);
    };
    return cast(transformed(plan, &Scheme::ofWeights, &Scheme::taps, tap, i), DType::F32);
  };
  return emitGemm(c.builder, {.result = concat(concat(sizes.points, {c.input.size(0)}),
                                               concat(sizes.tiles, {c.groups, c.outputsPerGroup})),
                              .batch = concat(rowMajor(dims), {static_cast<int>(group)}),
                              .depth = depth,
                              .lhs = pixel,
                              .rhs = weight});
}

}  // namespace

std::optional<WinogradPlan> planWinograd(const Convolution& c) {
  if (min(c.inputsPerGroup, c.outputsPerGroup).hint() < kFewestChannels ||
      (c.groups != 1 && mod(c.outputsPerGroup, kFewestChannels) != 0)) {
    return std::nullopt;
  }
  std::vector<WinogradPlan> plans = {WinogradPlan(c.kernel.size())};
  for (size_t d = 0; d < c.kernel.size(); ++d) {
    if (c.stride[d] != 1 || c.dilation[d] != 1) continue;
    const size_t before = plans.size();
    for (const Scheme& scheme : Scheme::allFor(c.kernel[d].constant().value_or(1))) {
      for (size_t i = 0; i < before; ++i) {
        WinogradPlan plan = plans[i];
        plan[d] = scheme;
        if (isAccurate(plan)) plans.push_back(std::move(plan));
      }
    }
  }
  std::vector<double> costs;
  for (const WinogradPlan& plan : plans) costs.push_back(costOf(c, plan));
  // A small gain is not worth the accuracy.
  costs[0] *= 0.9;
  const auto best = std::ranges::min_element(costs) - costs.begin();
  return best == 0 ? std::nullopt : std::optional(plans[best]);
}

ElementFn convolveByWinograd(const Convolution& c, const WinogradPlan& plan) {
  const Geometry sizes(c, plan);
  const Tensor products = multiply(c, plan, sizes, transformImage(c, plan, sizes));
  const ElementFn direct = c.direct();
  const Shape shape = concat({c.input.size(0), c.weight.size(0)}, c.places);
  return c.builder.stored(shape, Convolution::channelsLast(shape), [&](const Index& i) {
    Index tile = {i[0]};
    Index position;
    for (size_t d = 0; d < plan.size(); ++d) {
      tile.push_back(floorDiv(i[d + 2], sizes.outputs[d]));
      position.push_back(mod(i[d + 2], sizes.outputs[d]));
    }
    tile = concat(tile, unflatten(i[1], {c.groups, c.outputsPerGroup}));
    const auto product = [&](const Index& point) { return products(concat(point, tile)); };
    const Expr sum = transformed(plan, &Scheme::ofProducts, &Scheme::points, product, position);
    // The transforms spread a NaN or an infinity over its whole tile, and may overflow.
    return apply(Op::If, {abs(sum) < HUGE_VAL, sum, direct(i)});
  });
}

}  // namespace aotc::lowering
