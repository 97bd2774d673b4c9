#include "lowering/cpu/winograd_scheme.h"

#include <cmath>

#include "lowering/indexing.h"

namespace aotc::lowering {

std::vector<WinogradScheme> WinogradScheme::allFor(int64_t taps) {
  std::vector<WinogradScheme> all;
  // Among multiples of an eighth, which are exact in binary, these magnify rounding least: by about
  // 1.3, 2.2 and 4.5. With ten points that would be 10.
  for (const std::vector<double>& roots : {std::vector{1.0}, {0.625, 1.5}, {0.5, 1.0, 2.0}}) {
    if (taps > 1 && taps < 2 * std::ssize(roots) + 2)
      all.emplace_back(static_cast<int>(taps), roots);
  }
  return all;
}

WinogradScheme::Line WinogradScheme::ofImage(const Line& pixels) const {
  // The sum of every other element from `first`, weighted by a polynomial's even coefficients.
  const auto weighted = [&](const std::vector<double>& weights, int first) {
    Expr sum = pixels.at(first + 2 * (weights.size() - 1));
    for (size_t i = 0; i + 1 < weights.size(); ++i) sum = sum + pixels[first + 2 * i] * weights[i];
    return sum;
  };
  Line values = {weighted(vanishing(0), 0)};
  for (const double root : roots_) {
    const Expr even = weighted(vanishing(root), 2);
    const Expr odd = weighted(vanishing(root), 1);
    values.push_back(even + odd * root);
    values.push_back(even + odd * -root);
  }
  values.push_back(weighted(vanishing(0), 1));
  return values;
}

WinogradScheme::Line WinogradScheme::ofWeights(const Line& weights) const {
  const auto at = [&](double point) {
    double scale = point == 0 ? 1 : 2 * point * point;
    for (const double root : roots_)
      scale *= root == std::abs(point) ? 1 : point * point - root * root;
    Expr sum = weights.back();
    for (int i = taps_ - 2; i >= 0; --i) sum = sum * point + weights[i];
    return sum * (1 / scale);
  };
  Line values = {at(0)};
  for (const double root : roots_) values = concat(values, {at(root), at(-root)});
  values.push_back(weights.back());
  return values;
}

WinogradScheme::Line WinogradScheme::ofProducts(const Line& products) const {
  Line results;
  for (int power = 0; power < outputs(); ++power) {
    std::optional<Expr> sum;
    if (power == 0) sum = products.front();
    if (power == outputs() - 1) sum = products.back();
    for (size_t i = 0; i < roots_.size(); ++i) {
      double weight = 1;
      for (int n = 0; n < power; ++n) weight *= roots_[i];
      const Expr& positive = products[2 * i + 1];
      const Expr& negative = products[2 * i + 2];
      const Expr term = (power % 2 == 0 ? positive + negative : positive - negative) * weight;
      sum = sum ? *sum + term : term;
    }
    results.push_back(sum.value());
  }
  return results;
}

std::vector<double> WinogradScheme::vanishing(double except) const {
  std::vector<double> coefficients = {1};
  for (const double root : roots_) {
    if (root == except) continue;
    coefficients.insert(coefficients.begin(), 0);
    for (size_t i = 0; i + 1 < coefficients.size(); ++i)
      coefficients[i] -= root * root * coefficients[i + 1];
  }
  return coefficients;
}

}  // namespace aotc::lowering
