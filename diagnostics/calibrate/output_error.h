// The error that `--max-error` bounds.
#pragma once

#include <map>
#include <utility>

#include "diagnostics/calibrate/trial.h"
#include "diagnostics/verify/error_sums.h"

namespace aotc::diagnostics::calibrate {

/// The relative error of the worst result, over all calls.
class OutputError {
 public:
  void add(const Reference& reference, const Results& results);
  double value() const;

 private:
  /// By entry point and result.
  std::map<std::pair<size_t, size_t>, verify::ErrorSums> sums_;
};

}  // namespace aotc::diagnostics::calibrate
