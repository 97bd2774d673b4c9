// Tiles of the image and the weights are taken as polynomials, and evaluated at a few points. There
// the convolution is one matmul for each pair of points, and the result is interpolated back.
#include "lowering/cpu/winograd.h"

#include <cmath>

#include "lowering/cpu/contraction.h"
#include "lowering/ops/copies.h"

namespace aotc::lowering {
namespace {

constexpr int kTaps = 3;
/// With fewer channels the transforms cost more than they save.
constexpr int64_t kFewestChannels = 48;
/// With fewer tiles the time goes to reading the weights, which have grown.
constexpr int64_t kFewestTiles = 36;

using Line = std::vector<Expr>;

/// `line[position]`. Back ends unroll such a choice, and share what its cases have in common.
Expr pick(const Line& line, const Sym& position) {
  Expr chosen = line.back();
  for (int64_t i = std::ssize(line) - 2; i >= 0; --i)
    chosen = select(condition(equal(position, i)), line[i], chosen);
  return chosen;
}

Line lineOf(int length, const std::function<Expr(int)>& element) {
  Line line;
  for (int i = 0; i < length; ++i) line.push_back(element(i));
  return line;
}

/// The transforms along one dimension. The points are 0, each of `roots` and its negative, and
/// infinity.
class Scheme {
 public:
  explicit Scheme(std::vector<double> roots) : roots_(std::move(roots)) {}

  int outputs() const { return 2 * static_cast<int>(roots_.size()); }
  int points() const { return outputs() + kTaps - 1; }

  Line ofImage(const Line& x) const {
    // The sum of every other element from `first`, weighted by a polynomial's even coefficients.
    const auto weighted = [&](const std::vector<double>& weights, int first) {
      Expr sum = x.at(first + 2 * (weights.size() - 1));
      for (size_t i = 0; i + 1 < weights.size(); ++i) sum = sum + x[first + 2 * i] * weights[i];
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

  Line ofWeights(const Line& w) const {
    const auto at = [&](double point) {
      double scale = point == 0 ? 1 : 2 * point * point;
      for (const double root : roots_)
        scale *= root == std::abs(point) ? 1 : point * point - root * root;
      return (w[0] + w[1] * point + w[2] * (point * point)) * (1 / scale);
    };
    Line values = {at(0)};
    for (const double root : roots_) values = concat(values, {at(root), at(-root)});
    values.push_back(w[2]);
    return values;
  }

  Line ofProducts(const Line& m) const {
    return lineOf(outputs(), [&](int power) {
      std::optional<Expr> sum;
      if (power == 0) sum = m.front();
      if (power == outputs() - 1) sum = m.back();
      for (size_t i = 0; i < roots_.size(); ++i) {
        double weight = 1;
        for (int n = 0; n < power; ++n) weight *= roots_[i];
        const Expr pair =
            power % 2 == 0 ? m[2 * i + 1] + m[2 * i + 2] : m[2 * i + 1] - m[2 * i + 2];
        sum = sum ? *sum + pair * weight : pair * weight;
      }
      return *sum;
    });
  }

 private:
  /// The coefficients, in x², of the product of x² - r² over every root r but `except`.
  std::vector<double> vanishing(double except) const {
    std::vector<double> coefficients = {1};
    for (const double root : roots_) {
      if (root == except) continue;
      coefficients.insert(coefficients.begin(), 0);
      for (size_t i = 0; i + 1 < coefficients.size(); ++i)
        coefficients[i] -= root * root * coefficients[i + 1];
    }
    return coefficients;
  }

  std::vector<double> roots_;
};

/// Applies a transform down the columns of a square and then along its rows, and gives one element.
Expr transformed(const Scheme& scheme, Line (Scheme::*transform)(const Line&) const, int side,
                 const std::function<Expr(int, int)>& element, const Sym& row, const Sym& column) {
  const Line across = lineOf(side, [&](int x) {
    return pick((scheme.*transform)(lineOf(side, [&](int y) { return element(y, x); })), row);
  });
  return pick((scheme.*transform)(across), column);
}

std::optional<Scheme> chooseScheme(const Shape& places) {
  // These roots are exact in binary, and lose several times less accuracy than 1 and 2 would.
  for (const Scheme& scheme : {Scheme({0.625, 1.5}), Scheme({1})}) {
    const int64_t side = scheme.outputs();
    if (mod(places[0], side) == 0 && mod(places[1], side) == 0 &&
        product(places).constant() >= kFewestTiles * side * side) {
      return scheme;
    }
  }
  return std::nullopt;
}

}  // namespace

bool gainsFromWinograd(const Convolution& c) {
  return c.kernel == Shape{kTaps, kTaps} &&
         min(c.weight.size(0), c.weight.size(1)).hint() >= kFewestChannels &&
         chooseScheme(c.places).has_value();
}

ElementFn convolveByWinograd(const Convolution& c) {
  const Tensor& input = c.input;
  const Tensor& weight = c.weight;
  const Shape& padding = c.padding;
  const Shape& places = c.places;
  const Scheme scheme = chooseScheme(places).value();
  Builder& builder = c.builder;
  const int side = scheme.outputs();
  const int points = scheme.points();

  // As [point, point, image, tile, tile, channel].
  const Shape shape = {
      points,       points, input.size(0), floorDiv(places[0], side), floorDiv(places[1], side),
      input.size(1)};
  const Tensor values = builder.stored(shape, rowMajor(shape.size()), [&](const Index& i) {
    const auto pixel = [&](int y, int x) {
      const Index place = {i[2], i[5], i[3] * side + y - padding[0], i[4] * side + x - padding[1]};
      return paddedElement(input, place, 2, constant(DType::F32, 0));
    };
    return transformed(scheme, &Scheme::ofImage, points, pixel, i[0], i[1]);
  });
  const Tensor products = emitGemm(
      builder, {.result = with(shape, 5, weight.size(0)),
                .batch = {0, 1},
                .depth = {input.size(1)},
                .lhs = [&](const Index& i, const Index& k) { return values(with(i, 5, k[0])); },
                .rhs =
                    [&](const Index& i, const Index& k) {
                      const auto tap = [&](int y, int x) {
                        return cast(weight({i[5], k[0], y, x}), DType::F64);
                      };
                      return cast(transformed(scheme, &Scheme::ofWeights, kTaps, tap, i[0], i[1]),
                                  DType::F32);
                    }});
  const Shape tiled = {input.size(0), shape[3], side, shape[4], side, weight.size(0)};
  const ElementFn direct = c.direct();
  const Tensor result = builder.stored(tiled, rowMajor(tiled.size()), [&](const Index& i) {
    const auto product = [&](int y, int x) { return products({y, x, i[0], i[1], i[3], i[5]}); };
    const Expr sum = transformed(scheme, &Scheme::ofProducts, points, product, i[2], i[4]);
    // The transforms spread a NaN or an infinity over its whole tile, and may overflow.
    const Index place = {i[0], i[5], i[1] * side + i[2], i[3] * side + i[4]};
    return apply(Op::If, {abs(sum) < HUGE_VAL, sum, direct(place)});
  });
  return [=](const Index& i) {
    return result(
        {i[0], floorDiv(i[2], side), mod(i[2], side), floorDiv(i[3], side), mod(i[3], side), i[1]});
  };
}

}  // namespace aotc::lowering
