// Winograd's transforms along one dimension. Some pixels and the weights are taken as polynomials,
// and evaluated at a few points. There they are multiplied, and the results are interpolated back.
#pragma once

#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

class WinogradScheme {
 public:
  using Line = std::vector<Expr>;

  /// The points are 0, each of `roots` and its negative, and infinity.
  WinogradScheme(int taps, std::vector<double> roots) : taps_(taps), roots_(std::move(roots)) {}

  /// Those that give several outputs for so many taps, fewest points first.
  static std::vector<WinogradScheme> allFor(int64_t taps);

  int taps() const { return taps_; }
  int points() const { return 2 * static_cast<int>(roots_.size()) + 2; }
  int outputs() const { return points() - taps_ + 1; }

  /// Each of these two gives a value for every point.
  Line ofImage(const Line& pixels) const;
  Line ofWeights(const Line& weights) const;
  /// Gives the outputs.
  Line ofProducts(const Line& products) const;

 private:
  /// The coefficients, in x², of the product of x² - r² over every root r but `except`.
  std::vector<double> vanishing(double except) const;

  int taps_;
  std::vector<double> roots_;
};

}  // namespace aotc::lowering
