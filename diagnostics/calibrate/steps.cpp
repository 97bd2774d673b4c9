#include "diagnostics/calibrate/steps.h"

#include <algorithm>
#include <cmath>

#include "lowering/quantize/calibration.h"

namespace aotc::diagnostics::calibrate {
namespace {

using Row = lowering::Calibration::Row;

constexpr double kLastCode = 255;
/// No channel counts as narrower than this share of the widest, since a few samples may miss it.
constexpr double kNarrowest = 1.0 / 64;
/// Weights are multiplied by steps, and must stay normal floats.
constexpr double kSmallestStep = 0x1p-64;
/// An error in the weights of a quiet channel still costs something.
constexpr double kLeastImportance = 0.02;
/// Of the mean magnitude. Steps beyond it come from outliers, and would drown the typical values.
constexpr double kCoarsestFixedStep = 0.12;
/// Neighbouring pixels are alike, so it takes this many to tell as much as one value of a row.
constexpr double kPixelsPerValue = 16;
constexpr double kMostHeadroom = 4;
/// A linear layer that needs more is better off finding its own steps.
constexpr double kMostFixedHeadroom = 2;

/// By what factor other data may exceed a range that so many values have shown. Clipping costs far
/// more than a coarser step: in a CNN's last layers, new subjects wake channels that were silent.
double headroomFor(double values) { return std::min(1 + 6 / std::sqrt(values), kMostHeadroom); }

/// Two thirds of the way to the widest channel's, on a logarithmic scale. That shares the
/// unevenness between the input and the weights. The less has been seen, the less a narrow channel
/// is believed.
double widened(double reach, double widest, double headroom) {
  return std::cbrt(std::max(reach, kNarrowest * headroom * headroom * widest) * widest * widest);
}

}  // namespace

Steps stepsFor(std::span<const Channel> channels, bool isConvolution) {
  const auto count = static_cast<double>(channels.size());
  double mostBelow = 0;
  double mostAbove = 0;
  double meanMagnitude = 0;
  double meanSquare = 0;
  for (const Channel& channel : channels) {
    mostBelow = std::max(mostBelow, -channel.least);
    mostAbove = std::max(mostAbove, channel.greatest);
    meanMagnitude += channel.meanMagnitude / count;
    meanSquare += channel.meanSquare / count;
  }
  // Zeros say nothing of a range, so a sparse input counts for less.
  const double density = meanSquare > 0 ? meanMagnitude * meanMagnitude / meanSquare : 1;
  const double headroom =
      headroomFor(channels.front().count * density / (isConvolution ? kPixelsPerValue : 1));

  std::vector<float> rows(lowering::Calibration::kRows * channels.size());
  double meanStep = 0;
  for (size_t c = 0; c < channels.size(); ++c) {
    const auto set = [&](Row row, double value) {
      rows[static_cast<size_t>(row) * channels.size() + c] = static_cast<float>(value);
    };
    const double below = widened(-channels[c].least, mostBelow, headroom);
    const double above = widened(channels[c].greatest, mostAbove, headroom);
    const double step = std::max((below + above) / kLastCode, kSmallestStep);
    set(Row::Step, headroom * step);
    set(Row::Mean, channels[c].mean);
    set(Row::Zero, std::clamp(std::round(below / step), 0.0, kLastCode));
    set(Row::Importance,
        (meanSquare > 0 ? channels[c].meanSquare / meanSquare : 1) + kLeastImportance);
    meanStep += step / count;
  }
  const bool suitLinear =
      headroom <= kMostFixedHeadroom && meanStep <= kCoarsestFixedStep * meanMagnitude;
  return {std::move(rows), meanSquare > 0 && (isConvolution || suitLinear)};
}

}  // namespace aotc::diagnostics::calibrate
