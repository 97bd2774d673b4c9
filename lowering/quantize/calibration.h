// What a run on the user's data tells the compiler about each layer, and the two builds that find
// it out. diagnostics/calibrate/ runs those.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lowering/options.h"

namespace aotc::lowering {

struct Calibration {
  enum class Purpose : uint8_t {
    /// Nothing is quantized, and each entry has a last result, of f32s. For each of its layers in
    /// turn, that has a row of each `Statistic`, with an element for each of the layer's channels.
    Observe,
    /// Each entry has a last argument, a bool for each of `layers` in order. A layer is quantized
    /// only in the calls where that is true.
    Compare,
    Apply,
  };

  /// Of the values that a channel of a layer's input has taken in one call.
  enum class Statistic : uint8_t { Least, Greatest, Sum, SumOfMagnitudes, SumOfSquares, Count };
  static constexpr int kStatistics = 6;

  /// What `table` has for each channel of a layer's input, which is held as a u8 that stands for
  /// `(code - Zero) * Step`. `Importance` is what an error in its weights costs, near 1 on average.
  enum class Row : uint8_t { Step, Zero, Importance, Mean };
  static constexpr int kRows = 4;

  struct Layer {
    /// Where its rows start in `table`, or -1 if its input has not been seen.
    int64_t offset = -1;
    /// Whether those steps suit its input. If not, a linear layer finds its own as it runs.
    bool hasFixedSteps = false;
    bool staysFloat = false;
  };

  /// The names of the inputs that a graph gets for the table, and for the bools.
  static constexpr std::string_view kTableName = "aotc.calibration";
  static constexpr std::string_view kSwitchesName = "aotc.switches";

  Purpose purpose = Purpose::Apply;
  /// Set in a build for the CPU that is to round as this device will.
  std::optional<Device> imitated;
  /// By `Layer::key`.
  std::map<std::string, Layer> layers;
  /// Layers with one input should have one offset, so that it is quantized once.
  std::vector<float> table;
};

}  // namespace aotc::lowering
