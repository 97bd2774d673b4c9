#include "diagnostics/verify/compare.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <limits>

#include "loader/runtime/tensor.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::verify {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// How many times further from the float64 result than eager an element may be.
constexpr double kMostTimesEager = 4;

struct Precision {
  /// A fraction of the largest magnitude. python/aotc/_eager/sensitivity.py has the same.
  double tolerance;
  /// Below this, numbers have lost digits.
  double least;
  double greatest;
};

Precision precisionOf(DType dtype) {
  using Float = std::numeric_limits<float>;
  using Double = std::numeric_limits<double>;
  if (dtype == DType::Float16) return {0x1p-9, 0x1p-23, 65504};
  if (dtype == DType::BFloat16) return {0x1p-6, Float::min(), Float::max()};
  if (dtype == DType::Float32) return {1e-4, Float::min(), Float::max()};
  return {1e-4, Double::min(), Double::max()};
}

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a - b) ? kInfinity : std::abs(a - b);
}

/// The largest of `size(i)` below `limit`.
template <typename Size>
double largest(size_t count, double limit, const Size& size) {
  double most = 0;
  for (size_t i = 0; i < count; ++i) {
    if (const double own = size(i); own < limit) most = std::max(most, own);
  }
  return most;
}

/// The magnitude from which a number stands for a mask, and says nothing of the size of the rest.
/// That is the lowest number, or such as -1e9 if nothing else comes near it.
double leastMask(const Numbers& values, DType dtype) {
  constexpr double kLeastFill = 1e3;
  constexpr double kGap = 64;
  double limit = precisionOf(dtype).greatest / 2;
  while (true) {
    const double top = largest(values.size(), limit, [&](size_t i) { return std::abs(values[i]); });
    if (top < kLeastFill) return limit;
    for (size_t i = 0; i < values.size(); ++i) {
      const double size = std::abs(values[i]);
      if (size >= top / kGap && size < limit && values[i] > -top / 4) return limit;
    }
    limit = top / kGap;
  }
}

/// It has one element or `count`.
std::optional<Numbers> sensitivityOf(std::string_view kind, const std::string& key,
                                     const Tensors& expected, int64_t count) {
  const auto found = expected.find(keyOf(kind, key));
  if (found == expected.end()) return {};
  if (found->second.numel() == count || (kind == "slack/" && found->second.numel() == 1)) {
    return Numbers(found->second);
  }
  throw UserError("'{}' has the wrong size", found->first);
}

std::string indexOf(size_t position, const Shape& shape) {
  Shape index(shape.size());
  for (size_t d = shape.size(); d-- > 0; position /= shape[d]) {
    index[d] = static_cast<int64_t>(position % shape[d]);
  }
  return shape.empty() ? "" : fmt::format(" at [{}]", fmt::join(index, ", "));
}

std::optional<std::string> differenceInSpread(const Numbers& actual, const Numbers& limits) {
  double sum = 0;
  double squares = 0;
  for (size_t i = 0; i < actual.size(); ++i) sum += actual[i], squares += actual[i] * actual[i];
  const auto count = static_cast<double>(actual.size());
  size_t at = 0;
  for (const auto& [name, value] :
       {std::pair{"mean", sum / count}, {"root mean square", std::sqrt(squares / count)}}) {
    const double least = limits[at++];
    const double most = limits[at++];
    if (std::isinf(most) || (value >= least && value <= most)) continue;
    return fmt::format("is random with a {} of {:.6g}, where eager's lies from {:.6g} to {:.6g}",
                       name, value, least, most);
  }
  return {};
}

std::optional<std::string> differenceInElements(const Tensor& actual, const Tensor& eager,
                                                const std::optional<Numbers>& exact,
                                                const std::optional<Numbers>& slack) {
  const Numbers ours(actual);
  const Numbers theirs(eager);
  const size_t count = ours.size();
  const bool isReal = isFloat(actual.dtype());
  const Precision precision = precisionOf(actual.dtype());
  const double mask = leastMask(theirs, actual.dtype());
  const double scale = largest(count, mask, [&](size_t i) { return std::abs(theirs[i]); });
  const double eagersError = largest(exact ? count : 0, precision.greatest / 2, [&](size_t i) {
    return std::abs(theirs[i]) < mask ? distance(theirs[i], (*exact)[i]) : 0;
  });
  const size_t step = actual.raw().dtype.bits / 8;
  const std::byte* ourBytes = loader::firstElement(actual.raw());
  const std::byte* theirBytes = loader::firstElement(eager.raw());

  const auto agrees = [&](size_t i) {
    const double extra = slack ? (*slack)[slack->size() == 1 ? 0 : i] : 0;
    if (extra == kInfinity) return true;
    if (!isReal) return std::memcmp(ourBytes + i * step, theirBytes + i * step, step) == 0;
    const double size = std::isfinite(theirs[i]) ? std::max(scale, std::abs(theirs[i])) : scale;
    const double allowed = std::max({precision.tolerance * size, precision.least, extra});
    return distance(ours[i], theirs[i]) <= allowed ||
           (exact &&
            distance(ours[i], (*exact)[i]) <= std::max(allowed, kMostTimesEager * eagersError));
  };
  size_t wrong = 0;
  size_t worst = 0;
  for (size_t i = 0; i < count; ++i) {
    if (agrees(i)) continue;
    if (wrong++ == 0 || distance(ours[i], theirs[i]) > distance(ours[worst], theirs[worst])) {
      worst = i;
    }
  }
  if (wrong == 0) return {};
  const int digits = isReal ? 7 : 20;
  const auto text = [&](double x) {
    return std::isnan(x) ? "NaN" : fmt::format("{:.{}g}", x, digits);
  };
  return fmt::format("is {}{}, where eager has {} ({} of {} elements differ)", text(ours[worst]),
                     indexOf(worst, eager.shape()), text(theirs[worst]), wrong, count);
}

}  // namespace

std::optional<std::string> differenceOf(const Tensor& actual, const std::string& key,
                                        const Tensors& expected) {
  const Tensor& eager = expected.at(key);
  const bool isLoose = expected.contains(keyOf("loose/", key));
  if (actual.dtype() != eager.dtype() || (!isLoose && actual.shape() != eager.shape())) {
    return fmt::format("is {}, where eager has {}", typeOf(actual), typeOf(eager));
  }
  if (isLoose) return {};
  if (const auto limits = sensitivityOf("spread/", key, expected, 4)) {
    return differenceInSpread(Numbers(actual), *limits);
  }
  return differenceInElements(actual, eager, sensitivityOf("exact/", key, expected, eager.numel()),
                              sensitivityOf("slack/", key, expected, eager.numel()));
}

bool hasNoFixedElements(const std::string& key, const Tensors& expected) {
  return expected.contains(keyOf("loose/", key)) || expected.contains(keyOf("spread/", key));
}

bool isInconclusive(const std::string& key, const Tensors& expected) {
  if (hasNoFixedElements(key, expected)) return true;
  const auto slack = expected.find(keyOf("slack/", key));
  if (slack == expected.end() || slack->second.numel() != 1) return false;
  const Numbers values(expected.at(key));
  return Numbers(slack->second)[0] >= largest(values.size(),
                                              leastMask(values, expected.at(key).dtype()),
                                              [&](size_t i) { return std::abs(values[i]); });
}

bool agreesClosely(const Tensor& actual, const Tensor& eager) {
  return actual.dtype() == eager.dtype() && actual.shape() == eager.shape() &&
         !differenceInElements(actual, eager, {}, {});
}

std::optional<Difference> firstDifference(const Tensors& actual, const Tensors& expected) {
  for (const std::string_view kind : {kOutput, kWritten, kState}) {
    for (const auto& [key, tensor] : expected) {
      if (!key.starts_with(kind)) continue;
      const auto found = actual.find(key);
      if (found == actual.end()) return Difference{key, "is written by eager alone"};
      if (auto text = differenceOf(found->second, key, expected)) return Difference{key, *text};
    }
  }
  return {};
}

}  // namespace aotc::diagnostics::verify
