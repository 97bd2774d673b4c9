#include "diagnostics/calibrate/output_error.h"

#include <algorithm>

namespace aotc::diagnostics::calibrate {

void OutputError::add(const Reference& reference, const Results& results) {
  for (size_t i = 0; i < results.size(); ++i)
    sums_[{reference.call.entry, i}].add({reference.results.at(i), results[i]});
}

double OutputError::value() const {
  double worst = 0;
  for (const auto& [result, sums] : sums_) worst = std::max(worst, sums.relative());
  return worst;
}

}  // namespace aotc::diagnostics::calibrate
