// From what a layer's input has been to how it is quantized.
#pragma once

#include <span>
#include <vector>

namespace aotc::diagnostics::calibrate {

/// Of the values that one channel has taken. All are finite.
struct Channel {
  double least;
  double greatest;
  double mean;
  double meanMagnitude;
  double meanSquare;
  double count;
};

struct Steps {
  /// As [`lowering::Calibration::Row`, channel].
  std::vector<float> rows;
  /// Whether they suit the input better than steps that are found in each call.
  bool areFixed;
};

/// There is at least one channel.
Steps stepsFor(std::span<const Channel> channels, bool isConvolution);

}  // namespace aotc::diagnostics::calibrate
