#include "lowering/ops/fft/transform.h"

#include "lowering/ops/fft/passes.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::fft {
namespace {

/// Complex transforms of one length. A fixed one that the passes cannot do is, after Bluestein, a
/// convolution with a chirp, which is done by transforms of a longer one that they can.
class Plan {
 public:
  Plan(const Batch& batch, const Sym& length, Direction direction)
      : batch_(batch), length_(length), direction_(direction), scheme_(schemeFor(batch, length)) {
    convolves_ = scheme_ == nullptr;
    if (!convolves_) return;
    padded_ = paddedLength(length.hint() * 2 - 1);
    scheme_ = schemeFor(batch, padded_);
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
    const Table chirp = chirpOf(batch_, length_, length_, direction_);
    const Table filter = spectrumOf([&](const Index&, const Sym& n, const Sym& part) {
      return filterTap(chirp, length_, padded_, n, part);
    });
    const auto chirped = [&](const Index& which, const Sym& n, const Sym& part) {
      const Complex z = numberAt(x, which, n) * chirp({n});
      const auto within = [&](const Expr& value) { return guarded(less(n, length_), value, 0); };
      return Complex{within(z.re), within(z.im)}.part(part);
    };
    const Sequences spectra =
        scheme_->transform(scheme_->staged(chirped, padded_), Direction::Forward);
    const auto filtered = [&](const Index& which, const Sym& k, const Sym& part) {
      return (numberAt(spectra, which, k) * filter({k})).part(part);
    };
    const Sequences sums =
        scheme_->transform(scheme_->staged(filtered, padded_), Direction::Inverse);
    return scheme_->staged(
        [=](const Index& which, const Sym& k, const Sym& part) {
          return (numberAt(sums, which, k) * chirp({k})).part(part);
        },
        length_);
  }

  /// Of one sequence of the padded length, divided by that.
  Table spectrumOf(const Sequences& x) const {
    const std::unique_ptr<Scheme> single = schemeFor({batch_.builder, batch_.dtype, 1, 1}, padded_);
    const Sequences spectrum = single->leave(
        single->transform(single->enter(x, padded_), Direction::Forward), padded_, true);
    return tableOf(batch_.builder, {padded_}, [&](const Index& k) {
      const Complex z = numberAt(spectrum, {0, 0}, k[0]);
      const Expr count = cast(indexValue(padded_), batch_.dtype);
      return Complex{z.re / count, z.im / count};
    });
  }

  Batch batch_;
  Sym length_;
  Direction direction_;
  std::unique_ptr<Scheme> scheme_;
  bool convolves_;
  Sym padded_;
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
        isEven_(equal(mod(how.length, 2), 0)),
        points_(pointsOf(*x.builder, how)) {}

  Tensor run() const {
    const Plan plan(batch_, points_, how_.direction);
    if (how_.kind == Kind::RealToComplex) return pairsOf(fromReals(plan), bins_);
    if (how_.kind == Kind::ComplexToReal) return toReals(plan);
    return pairsOf(left(plan, plan.ofEntered(entered(plan, length_)), length_), length_);
  }

 private:
  static Sym pointsOf(Builder& builder, const Transform& how) {
    if (how.kind == Kind::ComplexToComplex) return how.length;
    if (const std::optional<Sym> half = exactDiv(how.length, 2)) return *half;
    const Sym points = floorDiv(how.length, 2 - mod(how.length, 2));
    return symbolFor(builder, points, {.min = 1}, std::max<int64_t>(points.hint(), 1));
  }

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

  Table twiddles() const {
    const auto tableFor = [&](const Sym& count, int64_t step) {
      return tableOf(batch_.builder, {count}, [&](const Index& k) {
        return rootOfUnity(k[0] * step, length_, how_.direction, batch_.dtype);
      });
    };
    if (length_.constant()) return tableFor(bins_, 1);
    // Each call has to make them, and a product is much quicker than a sine.
    constexpr int64_t kFineSteps = 128;
    const Sym rows = ceilDiv(bins_, kFineSteps);
    const Table coarse = tableFor(rows, kFineSteps);
    const Table fine = tableFor(kFineSteps, 1);
    return tableOf(batch_.builder, {rows * kFineSteps}, [&](const Index& k) {
      return coarse({floorDiv(k[0], kFineSteps)}) * fine({mod(k[0], kFineSteps)});
    });
  }

  Complex byParity(const Complex& ifEven, const Complex& ifOdd) const {
    return {guarded(isEven_, ifEven.re, ifOdd.re), guarded(isEven_, ifEven.im, ifOdd.im)};
  }

  /// The real input as complex numbers. If only a call knows whether it needs those they are
  /// stored, so that entering is a plain copy either way.
  Sequences widened() const {
    const auto numbers = [this](const Index& which, const Sym& n, const Sym& part) {
      return Complex::of(input(which, n, 0)).part(part);
    };
    if (isEven_.constant()) return numbers;
    const Sym count = symbolFor(batch_.builder, length_ * negate(isEven_), {.min = 0}, 1);
    const Tensor all =
        batch_.builder.stored({batch_.outer, count, 2, batch_.inner}, rowMajor(4),
                              [&](const Index& i) { return numbers({i[0], i[3]}, i[1], i[2]); });
    return [=](const Index& which, const Sym& n, const Sym& part) {
      return all({which[0], n, part, which[1]});
    };
  }

  /// Where neighbours are taken as one complex number, the transforms of the even and the odd ones
  /// are the two symmetric parts of its transform.
  Sequences fromReals(const Plan& plan) const {
    const auto numbers = [this, odd = widened()](const Index& which, const Sym& n,
                                                 const Sym& part) {
      return guarded(isEven_, input(which, n * 2 + part, 0), odd(which, n, part));
    };
    const Sequences all = plan.ofEntered(plan.scheme().enter(numbers, points_));
    const Table roots = twiddles();
    const auto bins = [&](const Index& which, const Sym& k, const Sym& part) {
      const Complex own = numberAt(all, which, k);
      const Complex mirrored = conj(numberAt(all, which, points_ - k));
      const Complex inner = (own + mirrored - timesI(roots({k}) * (own - mirrored))) * 0.5;
      const Complex first = numberAt(all, which, 0);
      const Expr end = select(condition(equal(k, 0)), first.re + first.im, first.re - first.im);
      const Sym isInner = both(less(0, k), less(k, points_));
      return byParity({guarded(isInner, inner.re, end), guarded(isInner, inner.im, 0)},
                      {own.re, select(condition(equal(k, 0)), 0, own.im)})
          .part(part);
    };
    return left(plan, plan.scheme().staged(bins, bins_), bins_);
  }

  /// As in eager, the imaginary parts of the numbers that should be real are ignored.
  Complex binOf(const Sequences& bins, const Index& which, const Sym& k) const {
    const Complex z = numberAt(bins, which, k);
    return {z.re, select(condition(isReal(k)), 0, z.im)};
  }

  /// The reverse of `fromReals`.
  Tensor toReals(const Plan& plan) const {
    const Sequences bins = entered(plan, bins_);
    const Table roots = twiddles();
    const auto numbers = [&](const Index& which, const Sym& k, const Sym& part) {
      const Complex own = binOf(bins, which, k);
      const Complex mirrored = conj(binOf(bins, which, points_ - k));
      const Sym isGiven = less(k, bins_);
      return byParity(
                 own + mirrored + timesI(roots({k}) * (own - mirrored)),
                 {guarded(isGiven, own.re, mirrored.re), guarded(isGiven, own.im, mirrored.im)})
          .part(part);
    };
    const Sequences x = left(plan, plan.ofComputed(numbers), points_);
    return batch_.builder.compute({batch_.outer, length_, batch_.inner}, [&](const Index& i) {
      const Index which = {i[0], i[2]};
      return guarded(isEven_, x(which, floorDiv(i[1], 2), mod(i[1], 2)), x(which, i[1], 0));
    });
  }

  Tensor x_;
  Transform how_;
  Batch batch_;
  Sym length_;
  /// How many frequencies a real sequence has.
  Sym bins_;
  Sym isEven_;
  /// The length of the complex transform. It takes real neighbours in pairs, if it can.
  Sym points_;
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
