#include "diagnostics/calibrate/statistics.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "diagnostics/calibrate/steps.h"
#include "diagnostics/inspect/layers.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::calibrate {
namespace {

using lowering::Calibration;
using enum Calibration::Statistic;

/// One of the rows of [statistic, channel].
template <typename Number>
std::span<Number> rowOf(std::span<Number> all, Calibration::Statistic statistic) {
  const size_t channels = all.size() / Calibration::kStatistics;
  return all.subspan(static_cast<size_t>(statistic) * channels, channels);
}

void checkFinite(std::span<const float> own, const Call& call, const format::Layer& layer) {
  const auto isFinite = [](float x) { return std::isfinite(x); };
  if (std::ranges::all_of(own, isFinite)) return;
  const bool hasNan =
      std::ranges::any_of(rowOf(own, SumOfSquares), [](float x) { return std::isnan(x); });
  const bool isBounded = std::ranges::all_of(rowOf(own, Least), isFinite) &&
                         std::ranges::all_of(rowOf(own, Greatest), isFinite);
  throw UserError(
      "{}: {} reaches the layer '{}'\n"
      "  help: leave the sample out, or find the cause with `aotc verify --check-finite`",
      call.sample.origin,
      hasNan      ? "NaN"
      : isBounded ? "a number too large to square"
                  : "infinity",
      inspect::nameOf(layer));
}

void merge(std::span<double> totals, std::span<const float> own) {
  const size_t channels = own.size() / Calibration::kStatistics;
  for (size_t i = 0; i < own.size(); ++i) {
    const auto statistic = static_cast<Calibration::Statistic>(i / channels);
    totals[i] = statistic == Least      ? std::min<double>(totals[i], own[i])
                : statistic == Greatest ? std::max<double>(totals[i], own[i])
                                        : totals[i] + own[i];
  }
}

std::vector<Channel> channelsOf(std::span<const double> totals) {
  std::vector<Channel> channels;
  for (size_t c = 0; const double count : rowOf(totals, Count)) {
    channels.push_back({.least = rowOf(totals, Least)[c],
                        .greatest = rowOf(totals, Greatest)[c],
                        .mean = rowOf(totals, Sum)[c] / count,
                        .meanMagnitude = rowOf(totals, SumOfMagnitudes)[c] / count,
                        .meanSquare = rowOf(totals, SumOfSquares)[c] / count,
                        .count = count});
    ++c;
  }
  return channels;
}

/// All uses of a layer's weights get the steps and the mean of the largest input, which would drown
/// a much smaller one. Zeros lose nothing.
bool areAlike(const std::map<const format::Layer*, float>& peaks) {
  constexpr float kMostRatio = 8;
  const auto all = std::views::values(peaks);
  const float least = std::ranges::max(all) / kMostRatio;
  return std::ranges::all_of(all, [&](float peak) { return peak == 0 || peak >= least; });
}

}  // namespace

Statistics::Statistics(const Trial& observer) : observer_(observer) {
  for (const std::vector<format::Layer>& uses : observer.layers()) {
    for (const format::Layer& use : uses) {
      const Layer fresh{use.kind() == format::Layer::CONVOLUTION, use.channels()};
      Layer& layer = layers_.try_emplace(use.key(), fresh).first->second;
      if (layer.channels != use.channels()) layer.channels = 0;
    }
  }
}

void Statistics::add(const Call& call, const Tensor& statistics) {
  std::span<const float> rest(statistics.data<float>(), statistics.numel());
  for (const format::Layer& use : observer_.layers().at(call.entry)) {
    const size_t size = Calibration::kStatistics * use.channels();
    if (size > rest.size()) throw InternalError("the layer '{}' has no statistics", use.key());
    const std::span own = std::exchange(rest, rest.subspan(size)).first(size);
    if (own.empty() || rowOf(own, Count)[0] == 0) continue;
    checkFinite(own, call, use);
    Layer& layer = layers_.at(use.key());
    if (layer.channels == 0) continue;
    layer.totals.empty() ? layer.totals.assign(own.begin(), own.end()) : merge(layer.totals, own);
    float& peak = layer.peaks[&use];
    peak = std::max(
        {peak, std::ranges::max(rowOf(own, Greatest)), -std::ranges::min(rowOf(own, Least))});
  }
  if (!rest.empty()) throw InternalError("{} statistics are of no layer", rest.size());
}

bool Statistics::misses(size_t entry) const {
  return std::ranges::any_of(observer_.layers().at(entry), [&](const format::Layer& use) {
    const Layer& layer = layers_.at(use.key());
    return layer.channels > 0 && layer.totals.empty();
  });
}

Calibration Statistics::calibration() const {
  Calibration calibration;
  std::map<std::vector<float>, int64_t> offsets;
  for (const auto& [key, layer] : layers_) {
    Calibration::Layer& described = calibration.layers[key];
    if (layer.totals.empty() || !areAlike(layer.peaks)) continue;
    const Steps steps = stepsFor(channelsOf(layer.totals), layer.isConvolution);
    const auto [found, isNew] = offsets.try_emplace(steps.rows, std::ssize(calibration.table));
    if (isNew) std::ranges::copy(steps.rows, std::back_inserter(calibration.table));
    described = {.offset = found->second, .hasFixedSteps = steps.areFixed};
  }
  return calibration;
}

}  // namespace aotc::diagnostics::calibrate
