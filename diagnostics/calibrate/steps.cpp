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

/// Halfway to the widest channel's, on a logarithmic scale. That leaves room for data that was not
/// seen, and shares the unevenness between the input and the weights.
double widened(double reach, double widest) {
  return std::sqrt(std::max(reach, kNarrowest * widest) * widest);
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

  std::vector<float> rows(lowering::Calibration::kRows * channels.size());
  double meanStep = 0;
  for (size_t c = 0; c < channels.size(); ++c) {
    const auto set = [&](Row row, double value) {
      rows[static_cast<size_t>(row) * channels.size() + c] = static_cast<float>(value);
    };
    const double below = widened(-channels[c].least, mostBelow);
    const double above = widened(channels[c].greatest, mostAbove);
    const double step = std::max((below + above) / kLastCode, kSmallestStep);
    set(Row::Step, step);
    set(Row::Zero, std::clamp(std::round(below / step), 0.0, kLastCode));
    set(Row::Importance,
        (meanSquare > 0 ? channels[c].meanSquare / meanSquare : 1) + kLeastImportance);
    meanStep += step / count;
  }
  // An input that has only been zeros says nothing of its range.
  const bool hasRange = mostBelow + mostAbove > 0;
  return {std::move(rows),
          hasRange && (isConvolution || meanStep <= kCoarsestFixedStep * meanMagnitude)};
}

}  // namespace aotc::diagnostics::calibrate
