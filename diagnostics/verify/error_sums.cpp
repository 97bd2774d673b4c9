#include "diagnostics/verify/error_sums.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace aotc::diagnostics::verify {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Models also mask with numbers such as -1e4 or the lowest float. Those come out exactly the same,
/// and would swamp the norm.
constexpr double kSmallestMask = 1e4;

size_t rowLengthOf(const Shape& shape) {
  const auto last = std::find_if(shape.rbegin(), shape.rend(), [](int64_t n) { return n > 1; });
  return last == shape.rend() ? 1 : *last;
}

}  // namespace

void ErrorSums::Products::add(const Products& other) {
  expected += other.expected;
  actual += other.actual;
  mixed += other.mixed;
}

std::optional<double> ErrorSums::Products::cosine() const {
  if ((expected == 0 && actual == 0) || !std::isfinite(expected + actual)) return {};
  if (expected == 0 || actual == 0) return 0;
  return std::clamp(mixed / std::sqrt(expected) / std::sqrt(actual), -1.0, 1.0);
}

ErrorSums::ErrorSums(const Tensor& expected, const Tensor& actual)
    : isFloat_(verify::isFloat(expected.dtype())) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    greatest_ = kInfinity;
  } else if (isFloat_) {
    addFloats(expected, actual);
  } else {
    addOthers(expected, actual);
  }
}

void ErrorSums::addFloats(const Tensor& expected, const Tensor& actual) {
  const Numbers wanted(expected);
  const Numbers given(actual);
  const size_t length = rowLengthOf(expected.shape());
  for (size_t start = 0; start < wanted.size(); start += length) {
    Products row;
    for (size_t i = start; i < start + length; ++i) {
      const double x = wanted[i];
      const double y = given[i];
      if ((x == y && std::abs(x) >= kSmallestMask) || (std::isnan(x) && std::isnan(y))) continue;
      if (!std::isfinite(x) || !std::isfinite(y)) {
        greatest_ = kInfinity;
        return;
      }
      greatest_ = std::max(greatest_, std::abs(x - y));
      wrong_ += (x - y) * (x - y);
      row.add({x * x, y * y, x * y});
    }
    products_.add(row);
    noteRow(row.cosine());
  }
  all_ = products_.expected;
}

void ErrorSums::addOthers(const Tensor& expected, const Tensor& actual) {
  const Numbers wanted(expected);
  const Numbers given(actual);
  const size_t size = expected.raw().dtype.bits / 8;
  const auto* wantedBytes = static_cast<const std::byte*>(expected.bytes());
  const auto* givenBytes = static_cast<const std::byte*>(actual.bytes());
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (std::memcmp(wantedBytes + i * size, givenBytes + i * size, size) == 0) continue;
    wrong_ += 1;
    // Large integers that differ may be the same double.
    greatest_ = std::max({greatest_, std::abs(wanted[i] - given[i]), 1.0});
  }
  all_ = static_cast<double>(wanted.size());
}

void ErrorSums::noteRow(std::optional<double> cosine) {
  if (cosine) leastCosine_ = std::min(*cosine, leastCosine_.value_or(1));
}

void ErrorSums::add(const ErrorSums& other) {
  isFloat_ = other.isFloat_;
  greatest_ = std::max(greatest_, other.greatest_);
  wrong_ += other.wrong_;
  all_ += other.all_;
  products_.add(other.products_);
  noteRow(other.leastCosine_);
}

double ErrorSums::relative() const {
  if (std::isinf(greatest_) || std::isinf(wrong_)) return kInfinity;
  if (wrong_ == 0) return 0;
  const double share = all_ > 0 ? wrong_ / all_ : kInfinity;
  return isFloat_ ? std::sqrt(share) : share;
}

std::optional<double> ErrorSums::cosine() const {
  return std::isinf(greatest_) ? std::nullopt : products_.cosine();
}

std::optional<double> ErrorSums::leastCosine() const {
  return cosine() ? leastCosine_ : std::nullopt;
}

}  // namespace aotc::diagnostics::verify
