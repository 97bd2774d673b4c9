// What `--quantize` makes of each layer. That follows from the graph and the calibration, and never
// from the weights' values, since those can be swapped.
#pragma once

#include "lowering/layers.h"
#include "lowering/quantize/calibration.h"

namespace aotc::lowering {

struct LayerPlan {
  enum class Input : uint8_t {
    Float,
    /// Quantized in blocks, as the model runs.
    Dynamic,
    /// Quantized by the calibration's steps.
    Fixed,
    /// Quantized as the model runs, to the format of the weights, with a scale for each row.
    ByRow,
  };

  Layer layer;
  /// Of its weights, or 0 if the model has quantized those itself.
  int bits = 8;
  /// Whether those are E4M3 numbers.
  bool isFloat8 = false;
  Input input = Input::Float;
  /// Whether each row of its weights is divided by its size, and the input multiplied by that.
  bool isBalanced = false;
  /// Likewise, by the calibration's steps, which keep a few channels from setting a row's scale.
  bool isSmoothed = false;
  /// Whether the mean of each row is taken out, and applied exactly.
  bool isCentred = false;
  /// As in `Calibration::Layer`.
  int64_t offset = -1;
};

/// For those that it covers, in order.
std::vector<LayerPlan> planLayers(const Dataflow& flow, const Options& options);

/// The most products of bytes, less their zeros, that an i32 is sure to hold the sum of.
inline constexpr int64_t kDeepestIntegerSum = 32 * 1024;

}  // namespace aotc::lowering
