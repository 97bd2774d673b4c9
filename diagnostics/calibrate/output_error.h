// The error that `--max-error` bounds.
#pragma once

#include <map>
#include <utility>

#include "diagnostics/calibrate/trial.h"

namespace aotc::diagnostics::calibrate {

/// That of the worst result, over all calls. For floats it is the L2 norm of the differences,
/// relative to the reference's; for others, the share of the elements that differ. It is infinite
/// if a shape differs, or where the results are finite.
class OutputError {
 public:
  void add(const Reference& reference, const Results& results);
  double value() const;

 private:
  struct Sums {
    bool isFloat = false;
    /// Sums of squares, or else counts.
    double wrong = 0;
    double all = 0;
  };

  static void addFloats(const Tensor& expected, const Tensor& actual, Sums& sums);
  static void addOthers(const Tensor& expected, const Tensor& actual, Sums& sums);

  /// By entry point and result.
  std::map<std::pair<size_t, size_t>, Sums> sums_;
};

}  // namespace aotc::diagnostics::calibrate
