#include "lowering/ops/fft/transform.h"

#include "lowering/ops/fft/passes.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::fft {
namespace {

/// Complex transforms of one length. One that the passes cannot do is, after Bluestein, a
/// convolution with a chirp, which is done by transforms of a longer one that they can.
class Plan {
 public:
  Plan(const Batch& batch, const Sym& length, Direction direction)
      : batch_(batch), length_(length), direction_(direction), scheme_(schemeFor(batch, length)) {
    convolves_ = scheme_ == nullptr;
    if (convolves_) scheme_ = paddedSchemeFor(batch, length * 2 - 1);
  }

  const Scheme& scheme() const { return *scheme_; }

  /// Of sequences that have been entered.
  Sequences ofEntered(const Sequences& x) const {
    return convolves_ ? convolved(x) : scheme_->transform(x, direction_);
  }

  /// Of those that have been computed from such.
  Sequences ofComputed(const Sequences& x) const {
    return ofEntered(convolves_ ? x : scheme_->staged(x, length_));
  }

 private:
  Sequences convolved(const Sequences& x) const {
    const Sym padded = scheme_->length();
    // exp(±πi·n²/length), whose angle is reduced while it is still an integer.
    const auto chirp = tableOf(batch_.builder, {length_}, [&](const Index& n) {
      return rootOfUnity(mod(n[0] * n[0], length_ * 2), length_ * 2, direction_, batch_.dtype);
    });
    const auto filter = spectrumOf([&](const Index&, const Sym& n, const Sym& part) {
      const Sym distance = min(n, padded - n);
      return guarded(less(distance, length_), conj(chirp({distance})).part(part), 0);
    });
    const auto chirped = [&](const Index& which, const Sym& n, const Sym& part) {
      const Complex z = numberAt(x, which, n) * chirp({n});
      const auto within = [&](const Expr& value) { return guarded(less(n, length_), value, 0); };
      return Complex{within(z.re), within(z.im)}.part(part);
    };
    const Sequences spectra =
        scheme_->transform(scheme_->staged(chirped, padded), Direction::Forward);
    const auto filtered = [&](const Index& which, const Sym& k, const Sym& part) {
      return (numberAt(spectra, which, k) * filter({k})).part(part);
    };
    const Sequences sums =
        scheme_->transform(scheme_->staged(filtered, padded), Direction::Inverse);
    return scheme_->staged(
        [=](const Index& which, const Sym& k, const Sym& part) {
          return (numberAt(sums, which, k) * chirp({k})).part(part);
        },
        length_);
  }

  /// Of one sequence of the padded length, divided by that.
  std::function<Complex(const Index&)> spectrumOf(const Sequences& x) const {
    const Sym padded = scheme_->length();
    const std::unique_ptr<Scheme> single = scheme_->forBatch({batch_.builder, batch_.dtype, 1, 1});
    const Sequences spectrum = single->leave(
        single->transform(single->enter(x, padded), Direction::Forward), padded, true);
    return tableOf(batch_.builder, {padded}, [&](const Index& k) {
      const Complex z = numberAt(spectrum, {0, 0}, k[0]);
      const Expr count = cast(indexValue(padded), batch_.dtype);
      return Complex{z.re / count, z.im / count};
    });
  }

  Batch batch_;
  Sym length_;
  Direction direction_;
  std::unique_ptr<Scheme> scheme_;
  bool convolves_;
};

/// One transform of a tensor that is [outer, position, inner], or pairs of that.
class Transformer {
 public:
  Transformer(const Tensor& x, const Transform& how)
      : x_(x),
        how_(how),
        batch_{*x.builder, x.dtype, x.shape[0], x.shape[2]},
        length_(how.length),
        bins_(floorDiv(how.length, 2) + 1),
        half_(exactDiv(how.length, 2)) {}

  Tensor run() const {
    const bool isHalved = half_.has_value();
    switch (how_.kind) {
      case Kind::RealToComplex: return pairsOf(isHalved ? fromEvenReals() : fromReals(), bins_);
      case Kind::ComplexToReal: return isHalved ? toEvenReals() : toReals();
      default: break;
    }
    const Plan plan(batch_, length_, how_.direction);
    return pairsOf(left(plan, plan.ofEntered(entered(plan, length_)), length_), length_);
  }

 private:
  /// Scaled, and zero past its end.
  Expr input(const Index& which, const Sym& n, const Sym& part) const {
    const bool isReal = x_.rank() == 3;
    const Index index = {which[0], n, which[1]};
    const Expr element = x_(isReal ? index : concat(index, {part})) * cast(how_.scale, x_.dtype);
    const Sym needed = how_.kind == Kind::ComplexToReal ? bins_ : length_;
    // In this form the test stays linear in a loop over positions and parts at once.
    const Sym isWithin = isReal ? less(n, x_.shape[1]) : less(n * 2 + part, x_.shape[1] * 2);
    return lessEqual(needed, x_.shape[1]) == 1 ? element : guarded(isWithin, element, 0);
  }

  Sequences entered(const Plan& plan, const Sym& length) const {
    return plan.scheme().enter(std::bind_front(&Transformer::input, this), length);
  }

  Sequences left(const Plan& plan, const Sequences& x, const Sym& length) const {
    return plan.scheme().leave(x, length, how_.storesAlongAxis);
  }

  Tensor pairsOf(const Sequences& x, const Sym& length) const {
    return batch_.builder.compute({batch_.outer, length, batch_.inner, 2},
                                  [&](const Index& i) { return x({i[0], i[2]}, i[1], i[3]); });
  }

  /// Whether a frequency is its own mirror image, so that its number is real.
  Sym isReal(const Sym& k) const { return either(equal(k, 0), equal(k * 2, length_)); }

  std::function<Complex(const Index&)> twiddles() const {
    return tableOf(batch_.builder, {bins_}, [&](const Index& k) {
      return rootOfUnity(k[0], length_, how_.direction, batch_.dtype);
    });
  }

  Sequences fromReals() const {
    const Plan plan(batch_, length_, how_.direction);
    const auto widened = [this](const Index& which, const Sym& n, const Sym& part) {
      return Complex::of(input(which, n, 0)).part(part);
    };
    const Sequences all = plan.ofEntered(plan.scheme().enter(widened, length_));
    const auto bins = [&](const Index& which, const Sym& k, const Sym& part) {
      const Complex z = numberAt(all, which, k);
      return Complex{z.re, select(condition(isReal(k)), 0, z.im)}.part(part);
    };
    return left(plan, plan.scheme().staged(bins, bins_), bins_);
  }

  /// Neighbours are taken as one complex number. The transforms of the even and the odd ones are
  /// then the two symmetric parts of its transform.
  Sequences fromEvenReals() const {
    const Sym& half = *half_;
    const Plan plan(batch_, half, how_.direction);
    const auto paired = [this](const Index& which, const Sym& n, const Sym& part) {
      return input(which, n * 2 + part, 0);
    };
    const Sequences both = plan.ofEntered(plan.scheme().enter(paired, half));
    const auto roots = twiddles();
    const auto bins = [&](const Index& which, const Sym& k, const Sym& part) {
      const Complex own = numberAt(both, which, k);
      const Complex mirrored = conj(numberAt(both, which, half - k));
      const Complex inner = (own + mirrored - timesI(roots({k}) * (own - mirrored))) * 0.5;
      const Complex first = numberAt(both, which, 0);
      const Expr end = select(condition(equal(k, 0)), first.re + first.im, first.re - first.im);
      const Sym isInner = ir::both(less(0, k), less(k, half));
      return Complex{guarded(isInner, inner.re, end), guarded(isInner, inner.im, 0)}.part(part);
    };
    return left(plan, plan.scheme().staged(bins, bins_), bins_);
  }

  /// As in eager, the imaginary parts of the numbers that should be real are ignored.
  Complex binOf(const Sequences& bins, const Index& which, const Sym& k) const {
    const Complex z = numberAt(bins, which, k);
    return {z.re, select(condition(isReal(k)), 0, z.im)};
  }

  Tensor toReals() const {
    const Plan plan(batch_, length_, how_.direction);
    const Sequences bins = entered(plan, bins_);
    const auto whole = [&](const Index& which, const Sym& k, const Sym& part) {
      const Complex z = binOf(bins, which, min(k, length_ - k));
      return Complex{z.re, select(condition(less(k, bins_)), z.im, -z.im)}.part(part);
    };
    const Sequences x = left(plan, plan.ofComputed(whole), length_);
    return batch_.builder.compute({batch_.outer, length_, batch_.inner},
                                  [&](const Index& i) { return x({i[0], i[2]}, i[1], 0); });
  }

  /// The reverse of `fromEvenReals`.
  Tensor toEvenReals() const {
    const Sym& half = *half_;
    const Plan plan(batch_, half, how_.direction);
    const Sequences bins = entered(plan, bins_);
    const auto roots = twiddles();
    const auto both = [&](const Index& which, const Sym& k, const Sym& part) {
      const Complex own = binOf(bins, which, k);
      const Complex mirrored = conj(binOf(bins, which, half - k));
      return (own + mirrored + timesI(roots({k}) * (own - mirrored))).part(part);
    };
    const Sequences x = left(plan, plan.ofComputed(both), half);
    return batch_.builder.compute({batch_.outer, length_, batch_.inner}, [&](const Index& i) {
      return x({i[0], i[2]}, floorDiv(i[1], 2), mod(i[1], 2));
    });
  }

  Tensor x_;
  Transform how_;
  Batch batch_;
  Sym length_;
  /// How many frequencies a real sequence has.
  Sym bins_;
  /// Of a length that is always even.
  std::optional<Sym> half_;
};

}  // namespace

Tensor transform(const Tensor& x, const Transform& how) {
  const auto shapeOf = [](const Shape& numbers, bool isComplex) {
    return isComplex ? concat(numbers, {2}) : numbers;
  };
  const bool takesPairs = how.kind != Kind::RealToComplex;
  const Shape shape = sliceOf(x.shape, 0, x.rank() - (takesPairs ? 1 : 0));
  const Shape folded = {product(sliceOf(shape, 0, how.axis)), shape.at(how.axis),
                        product(sliceOf(shape, how.axis + 1, shape.size()))};
  const Tensor result = Transformer(reshape(x, shapeOf(folded, takesPairs)), how).run();
  return reshape(result, shapeOf(with(shape, how.axis, result.shape[1]), result.rank() == 4));
}

}  // namespace aotc::lowering::fft
