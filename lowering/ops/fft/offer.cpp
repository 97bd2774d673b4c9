#include "lowering/ops/fft/offer.h"

#include <algorithm>

#include "lowering/offers.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::fft {
namespace {

/// A library's input, whose last dimensions are those that it transforms.
class Input {
 public:
  Input(const Tensor& x, const FourierOffer& work, Direction direction, const Expr& scale)
      : x_(x),
        work_(work),
        isReversed_(work.isReal && work.isInverse != (direction == Direction::Inverse)),
        scale_(scale),
        first_(x.shape.size() - work.lengths.size() - (takesReals() ? 0 : 1)),
        shape_(shapeOf(work.isReal && work.isInverse)) {}

  Tensor tensor() const {
    return x_.builder->compute(takesReals() ? shape_ : concat(shape_, {2}), [&](const Index& i) {
      // A library has real transforms in one direction each. The other is that of reversed numbers.
      if (takesReals()) return element(isReversed_ ? mirrored(i, work_.lengths.size()) : i);
      if (!work_.isReal) return element(i);
      const Complex z = symmetric(without(i, shape_.size()));
      return (isReversed_ ? conj(z) : z).part(i.back());
    });
  }

  Shape resultShape() const {
    return work_.isReal && work_.isInverse ? shapeOf(false) : concat(shapeOf(work_.isReal), {2});
  }

 private:
  bool takesReals() const { return work_.isReal && !work_.isInverse; }

  Shape shapeOf(bool isHalved) const {
    Shape shape = concat(sliceOf(x_.shape, 0, first_), work_.lengths);
    if (isHalved) shape.back() = floorDiv(shape.back(), 2) + 1;
    return shape;
  }

  /// Scaled, and zero past its end.
  Expr element(const Index& i) const {
    Sym isWithin = 1;
    for (size_t d = first_; d < shape_.size(); ++d) {
      if (lessEqual(shape_[d], x_.shape[d]) != 1)
        isWithin = both(isWithin, less(i[d], x_.shape[d]));
    }
    const bool scales = scale_ != constant(DType::F64, 1);
    return guarded(isWithin, scales ? x_(i) * cast(scale_, x_.dtype) : x_(i), 0);
  }

  /// With the first `count` of the transformed positions negated.
  Index mirrored(Index i, size_t count) const {
    for (size_t d = first_; d < first_ + count; ++d) i[d] = mod(-i[d], shape_[d]);
    return i;
  }

  /// Where a number and its mirror image are both given, eager takes their symmetric part.
  Complex symmetric(const Index& i) const {
    const auto number = [&](const Index& at) {
      return Complex{element(concat(at, {0})), element(concat(at, {1}))};
    };
    const Index opposite = mirrored(i, work_.lengths.size() - 1);
    const Complex z = number(i);
    const Complex mean = opposite == i ? Complex::of(z.re) : z * 0.5 + conj(number(opposite)) * 0.5;
    const Sym isEdge = either(equal(i.back(), 0), equal(i.back() * 2, work_.lengths.back()));
    return {guarded(isEdge, mean.re, z.re), guarded(isEdge, mean.im, z.im)};
  }

  Tensor x_;
  FourierOffer work_;
  bool isReversed_;
  Expr scale_;
  /// The first dimension that is transformed.
  size_t first_;
  /// Without a dimension for the parts.
  Shape shape_;
};

/// With a last dimension for the parts, if `x` has one.
Tensor permuteNumbers(const Tensor& x, std::vector<int64_t> dims) {
  if (x.shape.size() > dims.size()) dims.push_back(x.rank() - 1);
  return permute(x, dims);
}

}  // namespace

Tensor offerTransforms(const Tensor& x, std::vector<Transform> steps,
                       const std::function<Tensor()>& fallback) {
  if (steps.size() > FourierOffer::kMostDimensions) return fallback();
  const Expr scale = steps.front().scale;
  std::ranges::sort(steps, {}, [](const Transform& step) {
    return std::pair(step.kind != Kind::ComplexToComplex, step.axis);
  });
  const Kind kind = steps.back().kind;
  const Direction direction = steps.back().direction;
  FourierOffer work{.isReal = kind != Kind::ComplexToComplex};
  work.isInverse = work.isReal ? kind == Kind::ComplexToReal : direction == Direction::Inverse;

  std::vector<int64_t> dims;
  for (int d = 0; d < x.rank() - (kind == Kind::RealToComplex ? 0 : 1); ++d) {
    if (std::ranges::count(steps, d, &Transform::axis) == 0) dims.push_back(d);
  }
  for (const Transform& step : steps) {
    dims.push_back(step.axis);
    work.lengths.push_back(step.length);
  }
  std::vector<int64_t> back(dims.size());
  for (size_t d = 0; d < dims.size(); ++d) back[dims[d]] = static_cast<int64_t>(d);

  const Input input(permuteNumbers(x, dims), work, direction, scale);
  return permuteNumbers(offer(work, input.tensor(), input.resultShape(),
                              [&] { return permuteNumbers(fallback(), dims); }),
                        back);
}

}  // namespace aotc::lowering::fft
