#include "diagnostics/calibrate/output_error.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "diagnostics/verify/tensors.h"

namespace aotc::diagnostics::calibrate {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Models also mask with numbers such as -1e4 or the lowest float. Those come out exactly the same,
/// and would swamp the norm.
constexpr double kSmallestMask = 1e4;

}  // namespace

void OutputError::add(const Reference& reference, const Results& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& expected = reference.results.at(i);
    Sums& sums = sums_[{reference.call.entry, i}];
    sums.isFloat = verify::isFloat(expected.dtype());
    if (results[i].shape() != expected.shape()) {
      sums.wrong = kInfinity;
    } else {
      (sums.isFloat ? addFloats : addOthers)(expected, results[i], sums);
    }
  }
}

void OutputError::addFloats(const Tensor& expected, const Tensor& actual, Sums& sums) {
  const verify::Numbers wanted(expected);
  const verify::Numbers given(actual);
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double x = wanted[i];
    const double y = given[i];
    if ((x == y && std::abs(x) >= kSmallestMask) || (std::isnan(x) && std::isnan(y))) continue;
    if (!std::isfinite(x) || !std::isfinite(y)) {
      sums.wrong = kInfinity;
      return;
    }
    sums.wrong += (x - y) * (x - y);
    sums.all += x * x;
  }
}

void OutputError::addOthers(const Tensor& expected, const Tensor& actual, Sums& sums) {
  const size_t size = expected.raw().dtype.bits / 8;
  const auto* wanted = static_cast<const std::byte*>(expected.bytes());
  const auto* given = static_cast<const std::byte*>(actual.bytes());
  const size_t count = expected.numel();
  for (size_t i = 0; i < count; ++i)
    sums.wrong += std::memcmp(wanted + i * size, given + i * size, size) != 0 ? 1 : 0;
  sums.all += static_cast<double>(count);
}

double OutputError::value() const {
  double worst = 0;
  for (const auto& [result, sums] : sums_) {
    if (sums.wrong == 0) continue;
    const double share =
        sums.all > 0 && std::isfinite(sums.wrong) ? sums.wrong / sums.all : kInfinity;
    worst = std::max(worst, sums.isFloat ? std::sqrt(share) : share);
  }
  return worst;
}

}  // namespace aotc::diagnostics::calibrate
