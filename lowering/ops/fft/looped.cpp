#include "lowering/ops/fft/looped.h"

#include <algorithm>
#include <array>

#include "lowering/ops/loops.h"

namespace aotc::lowering::fft {
namespace {

/// Each has a kernel of butterflies.
constexpr std::array kRadices = {2, 3, 4, 5, 7, 8, 11, 13};
/// The one that convolutions use.
constexpr int kBestRadix = 8;
/// One kernel sums these directly. For a greater prime, a convolution takes fewer operations.
constexpr std::array kSummedRadices = {17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61};
constexpr int kMostSummedPasses = 4;
/// Enough to convolve more numbers than any memory holds.
constexpr int kMostPasses = 14;
/// Typical sizes of a pass, by which loops are ordered.
constexpr int64_t kTypicalDone = 4;
constexpr int64_t kTypicalRest = 32;

Sym named(Builder& builder, const Sym& size, int64_t least, int64_t leastHint = 0) {
  return symbolFor(builder, size, {.min = least}, std::max({size.hint(), least, leastHint}));
}

Sym namedBit(Builder& builder, const Sym& number) {
  return symbolFor(builder, mod(number, 2), {0, 1}, 0);
}

/// The passes for a length. Sizes cannot be carried round a loop, so all are worked out beforehand.
class Factors {
 public:
  Factors(Builder& builder, const Sym& points) {
    Shape exact = {points};
    for (int pass = 0; pass < kMostPasses; ++pass) {
      const Sym rest = exact.back();
      Sym radix = 1;
      const auto consider = [&](int own) { radix = max(radix, equal(mod(rest, own), 0) * own); };
      std::ranges::for_each(kRadices, consider);
      if (pass < kMostSummedPasses) std::ranges::for_each(kSummedRadices, consider);
      exact.push_back(named(builder, floorDiv(rest, radix), 1));
    }
    convolves_ = namedBit(builder, less(1, exact.back()));

    // A convolution has one pass of any small radix, and then the best one.
    const Sym least = points * 2 - 1;
    Sym power = 1;
    for (int64_t pass = 1, reached = kBestRadix; pass < kMostPasses; ++pass) {
      power = max(power, less(reached, least) * reached);
      reached *= kBestRadix;
    }
    power = named(builder, power, 1);
    for (int pass = 0; pass <= kMostPasses; ++pass) {
      const Sym padded = pass == 0 ? ceilDiv(least, power) * power : max(power, 1);
      if (pass > 0) power = floorDiv(power, kBestRadix);
      rests_.push_back(named(builder, choose(convolves_, padded, exact[pass]), 1,
                             pass == 0 ? kBestRadix * kTypicalDone * kTypicalRest : 0));
    }
  }

  const Sym& convolves() const { return convolves_; }
  /// Of the transforms that are done.
  const Sym& length() const { return rests_[0]; }
  /// The product of the radices from this pass on.
  Sym restFrom(const Sym& pass) const {
    return sumOverPasses([&](int own) { return equal(pass, own) * (rests_[own] - 1); }) + 1;
  }
  Sym passes() const {
    return sumOverPasses([&](int pass) { return less(1, rests_[pass]); });
  }
  /// How many passes it takes to come nearest to the root of the length.
  Sym passesToMiddle() const {
    return sumOverPasses(
        [&](int pass) { return less(floorDiv(length(), rests_[pass]), rests_[pass + 1]); });
  }

 private:
  static Sym sumOverPasses(const std::function<Sym(int)>& term) {
    Sym total;
    for (int pass = 0; pass < kMostPasses; ++pass) total = total + term(pass);
    return total;
  }

  Sym convolves_;
  Shape rests_;
};

/// An element that a step stores.
struct Place {
  Sym group;
  /// Of its position.
  Index digits;
  Sym part;
  Sym lane;
};

/// Each group of sequences has two halves. A step reads one and writes the other, and so works in
/// place. A convolution's filter is transformed as one more group.
class LoopedTransform {
 public:
  LoopedTransform(const Batch& batch, int64_t lanes, const Sym& points, Direction direction)
      : builder_(batch.builder),
        dtype_(batch.dtype),
        groups_{batch.outer, batch.inner},
        lanes_(lanes),
        direction_(direction),
        points_(points),
        factors_(builder_, max(points, 1)),
        length_(factors_.length()),
        count_(product(groups_)),
        state_(builder_.stored({count_ + factors_.convolves(), 2, length_ * 2 * lanes}, rowMajor(3),
                               [&](const Index&) { return constant(dtype_, 0); })) {}

  Sequences run(const Sequences& x) const {
    const Sym& convolves = factors_.convolves();
    store(convolves, count_, {points_}, [&](const Place& at) {
      return x(concat(unflatten(at.group, groups_), {at.lane}), at.digits[0], at.part);
    });
    const Table chirp = chirpOf({builder_, dtype_}, points_, points_ * convolves, direction_);
    ifSo(convolves, [&] { startConvolution(chirp); });
    const Sym passes = named(builder_, factors_.passes(), 0);
    const Sym steps = passes + (isFolded() ? less(0, passes) : 0);
    repeat(builder_, convolves + 1, [&](const Sym& round) {
      transformAll(passes, round * (steps + 1));
      ifSo(less(round, convolves), [&] { filter(namedBit(builder_, steps)); });
    });
    ifSo(convolves, [&] {
      store(0, count_, {points_}, [&](const Place& at) {
        return (conj(number(1, at, at.digits[0])) * chirp(at.digits)).part(at.part);
      });
    });
    const Sym half = namedBit(builder_, steps * negate(convolves));
    return [half, *this](const Index& which, const Sym& position, const Sym& part) {
      const Sym lane = isFolded() ? 0 : which[2];
      return element(half, {flatten(sliceOf(which, 0, 2), groups_), {}, part, lane}, position);
    };
  }

 private:
  bool isFolded() const { return lanes_ == 1; }

  /// Unlike a branch, a loop leaves the state where it lies.
  void ifSo(const Sym& holds, const std::function<void()>& steps) const {
    repeat(builder_, holds, [&](const Sym& /*iteration*/) { steps(); });
  }

  /// The group, the part and the lane are those of `at`.
  Expr element(const Sym& half, const Place& at, const Sym& position) const {
    const Sym offset =
        isFolded() ? at.part * length_ + position : (position * 2 + at.part) * lanes_ + at.lane;
    return state_({at.group, half, offset});
  }

  Complex number(const Sym& half, const Place& at, const Sym& position) const {
    return {element(half, {at.group, {}, 0, at.lane}, position),
            element(half, {at.group, {}, 1, at.lane}, position)};
  }

  /// The part `at.part` of that number times `factor`, as one formula for both parts.
  Expr turned(const Sym& half, const Place& at, const Sym& position, const Complex& factor) const {
    const Expr other = element(half, {at.group, {}, 1 - at.part, at.lane}, position);
    const Expr sign = cast(indexValue(at.part * 2 - 1), dtype_);
    return element(half, at, position) * factor.re + other * (factor.im * sign);
  }

  /// Writes the first positions of so many groups, from `firstGroup` on.
  void store(const Sym& half, const Sym& groups, const Shape& digits,
             const std::function<Expr(const Place&)>& value, const Sym& firstGroup = 0) const {
    const auto placeOf = [&](const Index& i) {
      return Place{firstGroup + i[0], sliceOf(i, 1, i.size() - 2), i[i.size() - 2], i.back()};
    };
    const auto target = [&](const Index& i) {
      const Place at = placeOf(i);
      return element(half, at, flatten(at.digits, digits));
    };
    builder_.write(
        state_, builder_.scatter(
                    state_, concat(concat({groups}, digits), {2, lanes_}), target,
                    [&](const Index& i, const Expr& /*old*/) { return value(placeOf(i)); }, true));
  }

  void startConvolution(const Table& chirp) const {
    store(0, count_, {points_}, [&](const Place& at) {
      return (number(1, at, at.digits[0]) * chirp(at.digits)).part(at.part);
    });
    const auto taps = [&](const Place& at) {
      return filterTap(chirp, points_, length_, at.digits[0], at.part);
    };
    store(0, 1, {length_}, taps, count_);
  }

  /// It conjugates, so that the same passes then transform back.
  void filter(const Sym& half) const {
    const Expr scale = 1 / cast(indexValue(length_), dtype_);
    store(1 - half, count_, {length_}, [&](const Place& at) {
      const Complex response = number(half, {count_, {}, 0, at.lane}, at.digits[0]) * scale;
      return conj(number(half, at, at.digits[0]) * response).part(at.part);
    });
  }

  /// If they are folded, the sequences are matrices whose columns are transformed, and which are
  /// transposed half way. So there are always many neighbours with the same twiddle factors.
  void transformAll(const Sym& passes, const Sym& stepsBefore) const {
    const Sym groups = count_ + factors_.convolves();
    const Sym middle = isFolded() ? named(builder_, factors_.passesToMiddle(), 0) : 0;
    const Sym columns = named(builder_, factors_.restFrom(middle), 1, kTypicalRest);
    const Sym rows = named(builder_, floorDiv(length_, columns), 1, kTypicalRest);
    repeat(builder_, passes, [&](const Sym& pass) {
      const Sym isTransposed = isFolded() ? lessEqual(middle, pass) : 0;
      const Sym half = namedBit(builder_, stepsBefore + pass + isTransposed);
      if (isFolded())
        ifSo(equal(pass, middle), [&] { transpose(1 - half, groups, rows, columns); });
      const Sym before = named(builder_, factors_.restFrom(pass), 1);
      const Sym after = named(builder_, factors_.restFrom(pass + 1), 1);
      const Sym neighbours = choose(isTransposed, rows, 1);
      const Sym done = floorDiv(length_, before * neighbours);
      runPass(half, groups,
              {symbolFor(builder_, floorDiv(before, after), {2, kSummedRadices.back()}, 8),
               symbolFor(builder_, done, {.min = 1}, kTypicalDone),
               symbolFor(builder_, after * neighbours, {.min = 1}, kTypicalRest)});
    });
  }

  void transpose(const Sym& half, const Sym& groups, const Sym& rows, const Sym& columns) const {
    const Table twiddles =
        tableOf(builder_, {rows, columns}, rootsInSteps({builder_, dtype_}, rows, columns));
    store(1 - half, groups, {columns, rows}, [&](const Place& at) {
      const Index source = {at.digits[1], at.digits[0]};
      const Complex factor = twiddles(source);
      return turned(half, at, flatten(source, {rows, columns}),
                    direction_ == Direction::Forward ? factor : conj(factor));
    });
  }

  /// One of Stockham's, from [done, radix, rest] to `digits`, which are [radix, done, rest].
  void runPass(const Sym& half, const Sym& groups, const Shape& digits) const {
    const Sym& radix = digits[0];
    const Sym& done = digits[1];
    Sym isSummed = 1;
    for (const int own : kRadices) isSummed = isSummed - equal(radix, own);
    const Sym results = named(builder_, choose(isSummed, radix * done, done), 1, kTypicalRest);
    const Table roots = tableOf(builder_, {radix, results}, [&](const Index& i) {
      return rootOfUnity(i[0] * i[1], radix * done, direction_, dtype_);
    });
    const auto source = [&](const Place& at, const Sym& own, const Sym& q) {
      return (at.digits[1] * own + q) * digits[2] + at.digits[2];
    };
    for (const int own : kRadices) {
      const auto butterflies = [&](const Place& at) {
        std::vector<Complex> inputs;
        for (int q = 0; q < own; ++q) {
          const Complex x = number(half, at, source(at, own, q));
          inputs.push_back(q == 0 ? x : x * roots({q, at.digits[1]}));
        }
        return pick(butterfly(inputs, direction_), at.digits[0]).part(at.part);
      };
      ifSo(equal(radix, own), [&] { store(1 - half, groups, with(digits, 0, own), butterflies); });
    }
    const auto sums = [&](const Place& at) {
      return reduce(Op::Add, {radix}, [&](const Index& q) {
        return turned(half, at, source(at, radix, q[0]),
                      roots({q[0], at.digits[0] * done + at.digits[1]}));
      });
    };
    ifSo(isSummed, [&] { store(1 - half, groups, digits, sums); });
  }

  Builder& builder_;
  DType dtype_;
  Shape groups_;
  int64_t lanes_;
  Direction direction_;
  /// The length that was asked for.
  Sym points_;
  Factors factors_;
  Sym length_;
  /// Of the groups.
  Sym count_;
  /// [group, half, element].
  Tensor state_;
};

}  // namespace

Sequences transformInLoops(const Batch& batch, int64_t lanes, const Sym& length, const Sequences& x,
                           Direction direction) {
  return LoopedTransform(batch, lanes, length, direction).run(x);
}

}  // namespace aotc::lowering::fft
