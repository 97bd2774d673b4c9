#include "lowering/ops/fft/butterfly.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>

#include "lowering/choices.h"

namespace aotc::lowering::fft {
namespace {

/// Longer ones spill more registers than the pass that they save would load.
constexpr int kLongestRadix = 16;

using Line = std::vector<Complex>;

/// `z` turned by `k` nths of a circle. Multiples of an eighth cost less.
Complex turned(const Complex& z, int k, int n) {
  k = (k % n + n) % n;
  if (k == 0) return z;
  if (4 * k % n == 0) return turned(timesI(z), 4 * k / n - 1, 4);
  if (8 * k % n == 0)
    return turned(Complex{z.re - z.im, z.re + z.im} * (std::numbers::sqrt2 / 2), 8 * k / n - 1, 8);
  const double angle = 2 * std::numbers::pi * k / n;
  const DType dtype = z.re.dtype();
  return z * Complex{constant(dtype, std::cos(angle)), constant(dtype, std::sin(angle))};
}

/// Opposite inputs share their cosines and sines, and so do opposite outputs.
Line ofOddLength(const Line& x, int sign) {
  const int n = static_cast<int>(x.size());
  Line y(n, x[0]);
  for (int j = 1; 2 * j < n; ++j) y[0] = y[0] + (x[j] + x[n - j]);
  for (int k = 1; 2 * k < n; ++k) {
    Complex even = x[0];
    std::optional<Complex> odd;
    for (int j = 1; 2 * j < n; ++j) {
      const double angle = 2 * std::numbers::pi * (j * k % n) / n;
      even = even + (x[j] + x[n - j]) * std::cos(angle);
      const Complex term = (x[j] - x[n - j]) * (sign * std::sin(angle));
      odd = odd ? *odd + term : term;
    }
    y[k] = even + timesI(*odd);
    y[n - k] = even - timesI(*odd);
  }
  return y;
}

using Factors = std::optional<std::vector<int>>;

Factors bestFactors(int64_t length, std::map<int64_t, Factors>& known) {
  if (length == 1) return std::vector<int>();
  if (const auto found = known.find(length); found != known.end()) return found->second;
  const auto costOf = [](const std::vector<int>& all) {
    return std::pair(all.size(), std::accumulate(all.begin(), all.end(), 0));
  };
  Factors best;
  for (int radix = 2; radix <= kLongestRadix; ++radix) {
    Factors all = length % radix == 0 ? bestFactors(length / radix, known) : std::nullopt;
    if (!all) continue;
    all->push_back(radix);
    if (!best || costOf(*all) < costOf(*best)) best = all;
  }
  return known[length] = best;
}

}  // namespace

Line butterfly(const Line& x, Direction direction) {
  const int n = static_cast<int>(x.size());
  const int sign = static_cast<int>(direction);
  if (n == 1) return x;
  if (n == 2) return {x[0] + x[1], x[0] - x[1]};
  int radix = n > 4 && n % 4 == 0 ? 4 : 2;
  while (n % radix != 0) ++radix;
  if (radix == n) return ofOddLength(x, sign);

  const int rest = n / radix;
  std::vector<Line> parts(radix);
  for (int j = 0; j < n; ++j) parts[j % radix].push_back(x[j]);
  for (Line& part : parts) part = butterfly(part, direction);
  Line y(n);
  for (int k = 0; k < rest; ++k) {
    Line across;
    for (int q = 0; q < radix; ++q) across.push_back(turned(parts[q][k], sign * q * k, n));
    across = butterfly(across, direction);
    for (int c = 0; c < radix; ++c) y[k + c * rest] = across[c];
  }
  return y;
}

Complex pick(const Line& cases, const Sym& position) {
  const auto chosen = [&](Expr Complex::* part) {
    std::vector<Expr> parts(cases.size());
    std::ranges::transform(cases, parts.begin(), part);
    return lowering::pick(parts, position);
  };
  return {chosen(&Complex::re), chosen(&Complex::im)};
}

std::optional<std::vector<int>> radicesOf(int64_t length) {
  std::map<int64_t, Factors> known;
  Factors radices = bestFactors(length, known);
  if (radices) std::ranges::sort(*radices, std::greater());
  return radices;
}

}  // namespace aotc::lowering::fft
