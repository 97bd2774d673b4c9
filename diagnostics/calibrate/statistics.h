// What each layer's input has been, over all calls and entry points.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "diagnostics/calibrate/trial.h"

namespace aotc::diagnostics::calibrate {

class Statistics {
 public:
  /// For a build that observes, which must outlive this.
  explicit Statistics(const Trial& observer);

  /// Throws UserError if NaN or infinity has reached a layer.
  void add(const Call& call, const Tensor& statistics);

  /// Whether that entry point has a layer that could have been observed, but that no call reached.
  bool misses(size_t entry) const;

  /// To apply. It lists every layer.
  lowering::Calibration calibration() const;

 private:
  struct Layer {
    bool isConvolution;
    /// 0 if it cannot be observed wherever it is used.
    int64_t channels;
    /// As [statistic, channel]. Empty until a call reaches it.
    std::vector<double> totals;
    /// For each use of its weights, the greatest magnitude in its input.
    std::map<const format::Layer*, float> peaks;
  };

  const Trial& observer_;
  /// By key.
  std::map<std::string, Layer> layers_;
};

}  // namespace aotc::diagnostics::calibrate
