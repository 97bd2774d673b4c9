#include "lowering/ops/fft/passes.h"

#include <algorithm>
#include <bit>

#include "lowering/ops/elementary.h"
#include "lowering/ops/loops.h"

namespace aotc::lowering::fft {
namespace {

constexpr int64_t kFewestLanes = 4;
/// A block of sequences of this length stays in a core's cache.
constexpr int64_t kLongestSideBySide = 1024;
/// From this length on, a block leaves the first-level cache, and a folded sequence does not.
constexpr int64_t kShortestBetterFolded = 512;
/// A shorter sequence is not worth folding into a matrix, even if it is alone.
constexpr int64_t kShortestFolded = 128;
/// A longer one has its twiddle factors as products from two small tables.
constexpr int64_t kLongestTable = 16 * 1024;
constexpr int64_t kFineSteps = 16;

using Table = std::function<Complex(const Index&)>;

/// How many sequences are transformed side by side: a cache line's worth.
int64_t lanesOf(const Batch& batch) { return 64 / byteSize(batch.dtype); }

Tensor storedRowMajor(Builder& builder, const Shape& shape, const ElementFn& element) {
  return builder.stored(shape, rowMajor(shape.size()), element);
}

Table rootsOfUnity(const Batch& batch, const Sym& n, Direction direction) {
  // Both directions share one table.
  const Table roots = tableOf(batch.builder, {n}, [&](const Index& k) {
    return rootOfUnity(k[0], n, Direction::Forward, batch.dtype);
  });
  return
      [=](const Index& k) { return direction == Direction::Forward ? roots(k) : conj(roots(k)); };
}

/// What one pass does. Before it, a sequence is [done, radix, rest]: `radix * rest` interleaved
/// transforms of length `done`. After it, it is [radix, done, rest].
struct Pass {
  int radix;
  Sym done;
  Sym rest;

  /// A part of the element [c, k, j] after it. `before` takes a position.
  Expr element(const std::function<Complex(const Sym&)>& before, const Table& roots,
               Direction direction, const Index& at, const Sym& part) const {
    std::vector<Complex> inputs;
    for (int q = 0; q < radix; ++q) {
      const Complex x = before((at[1] * radix + q) * rest + at[2]);
      inputs.push_back(q == 0 || done == 1 ? x : x * roots({at[1] * q * rest}));
    }
    return pick(butterfly(inputs, direction), at[0], part);
  }
};

/// Blocks of neighbouring sequences go through the passes together, as [position, part, lane]. A
/// sequence is named {outer, block, lane}.
class SideBySide final : public Scheme {
 public:
  /// If `isTransposed`, a block has sequences that lie one after another.
  SideBySide(const Batch& batch, int64_t length, bool isTransposed)
      : batch_(batch),
        length_(length),
        isTransposed_(isTransposed),
        outer_(isTransposed_ ? 1 : batch.outer),
        count_(isTransposed_ ? batch.outer * batch.inner : batch.inner),
        lanes_(
            std::bit_ceil<uint64_t>(std::clamp(count_.bounds().max, kFewestLanes, lanesOf(batch)))),
        blocks_(ceilDiv(count_, lanes_)) {}

  Sym length() const override { return length_; }
  std::unique_ptr<Scheme> forBatch(const Batch& batch) const override {
    return schemeFor(batch, length_);
  }

  Sequences enter(const Sequences& x, const Sym& length) const override {
    // With the parts and the positions as one dimension, it is a plain transposition.
    const Tensor entered =
        storedRowMajor(batch_.builder, {outer_, blocks_, length * 2, lanes_}, [&](const Index& i) {
          const Sym number = i[1] * lanes_ + i[3];
          const Index which =
              isTransposed_ ? unflatten(number, {batch_.outer, batch_.inner}) : Index{i[0], number};
          return guarded(less(number, count_), x(which, floorDiv(i[2], 2), mod(i[2], 2)), 0);
        });
    return [=](const Index& which, const Sym& position, const Sym& part) {
      return entered({which[0], which[1], position * 2 + part, which[2]});
    };
  }

  Sequences staged(const Sequences& x, const Sym& length) const override {
    const Tensor stage =
        storedRowMajor(batch_.builder, {outer_, blocks_, length, 2, lanes_},
                       [&](const Index& i) { return x({i[0], i[1], i[4]}, i[2], i[3]); });
    return [=](const Index& which, const Sym& position, const Sym& part) {
      return stage({which[0], which[1], position, part, which[2]});
    };
  }

  Sequences transform(const Sequences& input, Direction direction) const override {
    const Table roots = rootsOfUnity(batch_, length_, direction);
    Sequences x = input;
    int64_t done = 1;
    for (const int radix : radicesOf(length_).value_or(std::vector<int>())) {
      const Pass pass{radix, done, length_ / done / radix};
      const Shape digits = {radix, pass.done, pass.rest};
      const Shape shape = concat(concat({outer_, blocks_}, digits), {2, lanes_});
      const Tensor after = storedRowMajor(batch_.builder, shape, [&](const Index& i) {
        const auto before = [&](const Sym& n) { return numberAt(x, {i[0], i[1], i[6]}, n); };
        return pass.element(before, roots, direction, sliceOf(i, 2, 5), i[5]);
      });
      x = [=](const Index& which, const Sym& position, const Sym& part) {
        return after(
            concat(concat({which[0], which[1]}, unflatten(position, digits)), {part, which[2]}));
      };
      done *= radix;
    }
    return x;
  }

  Sequences leave(const Sequences& x, const Sym& length, bool alongPositions) const override {
    const Order order = isTransposed_ || alongPositions ? rowMajor(5) : Order{0, 3, 1, 2, 4};
    const Tensor left =
        batch_.builder.stored({outer_, blocks_, lanes_, length, 2}, order,
                              [&](const Index& i) { return x(sliceOf(i, 0, 3), i[3], i[4]); });
    return [=, *this](const Index& which, const Sym& position, const Sym& part) {
      const Sym number = isTransposed_ ? which[0] * batch_.inner + which[1] : which[1];
      return left({isTransposed_ ? 0 : which[0], floorDiv(number, lanes_), mod(number, lanes_),
                   position, part});
    };
  }

 private:
  Batch batch_;
  int64_t length_;
  bool isTransposed_;
  Sym outer_;
  /// Of the sequences that are cut into blocks.
  Sym count_;
  int64_t lanes_;
  Sym blocks_;
};

/// A scheme that names sequences as its caller does.
class OneByOne : public Scheme {
 public:
  explicit OneByOne(const Batch& batch) : batch_(batch) {}

  Sequences enter(const Sequences& x, const Sym& /*length*/) const final { return x; }

  Sequences leave(const Sequences& x, const Sym& length, bool /*alongPositions*/) const final {
    const Tensor left =
        batch_.builder.compute({batch_.outer, batch_.inner, length, 2},
                               [&](const Index& i) { return x({i[0], i[1]}, i[2], i[3]); });
    return [=](const Index& which, const Sym& position, const Sym& part) {
      return left(concat(which, {position, part}));
    };
  }

 protected:
  Batch batch_;
};

/// Bailey's four steps. Each sequence is folded into a matrix, whose columns are transformed side
/// by side, twiddled and transposed, and transformed again.
class FourStep final : public OneByOne {
 public:
  FourStep(const Batch& batch, int64_t rows, int64_t columns)
      : OneByOne(batch), rows_(rows), columns_(columns) {}

  Sym length() const override { return rows_ * columns_; }
  std::unique_ptr<Scheme> forBatch(const Batch& batch) const override {
    return schemeFor(batch, length());
  }

  Sequences transform(const Sequences& x, Direction direction) const override {
    const Table twiddles = twiddleFactors();
    const auto folded = [&](const Index& which, const Sym& row, const Sym& part) {
      return x(unflatten(which[0], {batch_.outer, batch_.inner}), row * columns_ + which[1], part);
    };
    const Sequences first = ofColumns(folded, rows_, columns_, direction, true);
    const auto twiddled = [&](const Index& which, const Sym& column, const Sym& part) {
      const Complex factor = twiddles({column, which[1]});
      const Complex z = numberAt(first, {which[0], column}, which[1]);
      return (z * (direction == Direction::Forward ? factor : conj(factor))).part(part);
    };
    const Sequences second = ofColumns(twiddled, columns_, rows_, direction, false);
    return [=, *this](const Index& which, const Sym& k, const Sym& part) {
      return second({which[0] * batch_.inner + which[1], mod(k, rows_)}, floorDiv(k, rows_), part);
    };
  }

 private:
  Sequences ofColumns(const Sequences& x, int64_t length, int64_t count, Direction direction,
                      bool transposes) const {
    const Batch columns = {batch_.builder, batch_.dtype, batch_.outer * batch_.inner, count};
    const SideBySide scheme(columns, length, false);
    return scheme.leave(scheme.transform(scheme.enter(x, length), direction), length, transposes);
  }

  /// By column and row, for a forward transform.
  Table twiddleFactors() const {
    const auto tableFor = [&](int64_t count, int64_t step) {
      return tableOf(batch_.builder, {count, rows_}, [&](const Index& i) {
        return rootOfUnity(i[0] * step * i[1], length(), Direction::Forward, batch_.dtype);
      });
    };
    if (rows_ * columns_ <= kLongestTable) return tableFor(columns_, 1);
    const Table coarse = tableFor((columns_ + kFineSteps - 1) / kFineSteps, kFineSteps);
    const Table fine = tableFor(kFineSteps, 1);
    return [=](const Index& i) {
      return coarse({floorDiv(i[0], kFineSteps), i[1]}) * fine({mod(i[0], kFineSteps), i[1]});
    };
  }

  int64_t rows_;
  int64_t columns_;
};

/// For a length that only a call knows: at most `kRadix` times a power of that. The first pass sums
/// directly, and a loop does the others, over [part, position, sequence].
class Looped final : public OneByOne {
 public:
  Looped(const Batch& batch, const Sym& least) : OneByOne(batch) {
    Sym passes;
    for (int n = 1; n <= kMostPasses; ++n) passes = passes + less(powerOfRadix(n), least);
    passes_ = named(passes, 0);
    power_ = named(powerOfRadix(passes_), 1);
    first_ = named(ceilDiv(least, power_), 1);
  }

  Looped(const Batch& batch, const Looped& like)
      : OneByOne(batch), passes_(like.passes_), power_(like.power_), first_(like.first_) {}

  Sym length() const override { return first_ * power_; }
  std::unique_ptr<Scheme> forBatch(const Batch& batch) const override {
    return std::make_unique<Looped>(batch, *this);
  }

  Sequences transform(const Sequences& x, Direction direction) const override {
    Builder& builder = batch_.builder;
    const Table roots = rootsOfUnity(batch_, length(), direction);
    const Shape all = {batch_.outer, batch_.inner};
    const Shape shape = concat({2, length()}, all);
    const Tensor input =
        storedRowMajor(builder, shape, [&](const Index& i) { return x({i[2], i[3]}, i[1], i[0]); });
    const auto reading = [](const Tensor& from, const Index& i) {
      return [=, which = sliceOf(i, i.size() - 2, i.size())](const Sym& n) {
        return Complex{from(concat({0, n}, which)), from(concat({1, n}, which))};
      };
    };
    // Its dimensions between the first and the last two are the digits of a position.
    const auto flattened = [&](const Tensor& after) {
      const Shape digits = sliceOf(after.shape, 1, after.shape.size() - 2);
      return builder.compute(shape, [&](const Index& i) {
        return after(concat(concat({i[0]}, unflatten(i[1], digits)), {i[2], i[3]}));
      });
    };
    const Tensor state =
        flattened(storedRowMajor(builder, concat({2, first_, power_}, all), [&](const Index& i) {
          return reduce(Op::Add, {first_}, [&](const Index& q) {
            const Complex root = roots({mod(q[0] * i[1], first_) * power_});
            return (reading(input, i)(q[0] * power_ + i[2]) * root).part(i[0]);
          });
        }));
    repeat(builder, passes_, [&](const Sym& iteration) {
      const Sym growth = named(powerOfRadix(iteration), 1);
      const Pass pass{kRadix, first_ * growth, named(floorDiv(power_, growth * kRadix), 1)};
      const Shape digits = {kRadix, pass.done, pass.rest};
      const auto element = [&](const Index& i) {
        return pass.element(reading(state, i), roots, direction, sliceOf(i, 1, 4), i[0]);
      };
      builder.write(state,
                    flattened(storedRowMajor(builder, concat(concat({2}, digits), all), element)));
    });
    return [=](const Index& which, const Sym& position, const Sym& part) {
      return state(concat({part, position}, which));
    };
  }

 private:
  static constexpr int kRadix = 8;
  /// Enough for more elements than any memory holds.
  static constexpr int kMostPasses = 13;

  static Sym powerOfRadix(const Sym& exponent) {
    Sym power = 1;
    int64_t reached = 1;
    for (int n = 1; n <= kMostPasses; ++n, reached *= kRadix)
      power = power + lessEqual(n, exponent) * (reached * (kRadix - 1));
    return power;
  }

  /// A symbol for a long formula, which kernels then need not repeat.
  Sym named(const Sym& size, int64_t least) const {
    if (size.constant()) return size;
    Builder& builder = batch_.builder;
    // A symbol is named after the number of tensors.
    builder.graph().add({.dtype = DType::I64});
    return builder.measure(builder.number(indexValue(size)), std::max(size.hint(), least),
                           {.min = least});
  }

  /// Not counting the first.
  Sym passes_;
  Sym power_;
  /// The radix of the first pass.
  Sym first_;
};

/// The rows of the matrix that wastes the fewest lanes, and is then the most nearly square.
int64_t rowsToFold(int64_t length, int64_t lanes) {
  const auto padded = [&](int64_t n) { return (n + lanes - 1) / lanes * lanes; };
  const auto costOf = [&](int64_t rows) {
    const int64_t columns = length / rows;
    const int64_t longer = std::max({rows, columns, kLongestSideBySide});
    return std::tuple(longer, padded(rows) * columns + rows * padded(columns), rows + columns,
                      rows % lanes);
  };
  int64_t best = 1;
  for (int64_t rows = 2; rows * rows <= length; ++rows) {
    if (length % rows != 0) continue;
    for (const int64_t side : {rows, length / rows}) {
      if (costOf(side) < costOf(best)) best = side;
    }
  }
  return best;
}

}  // namespace

std::unique_ptr<Scheme> schemeFor(const Batch& batch, const Sym& length) {
  if (!length.constant() || !radicesOf(length.hint())) return nullptr;
  const int64_t n = length.hint();
  const int64_t lanes = lanesOf(batch);
  const bool isNarrow = batch.inner.hint() < lanes / 2;
  const bool areFew = (batch.outer * batch.inner).bounds().max <= lanes / 2;
  const bool fillsLanes = n % (lanes * lanes) == 0;
  if (isNarrow && (n > kLongestSideBySide || (fillsLanes && n >= kShortestBetterFolded) ||
                   (areFew && n >= kShortestFolded))) {
    const int64_t rows = rowsToFold(n, lanes);
    return std::make_unique<FourStep>(batch, rows, n / rows);
  }
  return std::make_unique<SideBySide>(batch, n, isNarrow);
}

std::unique_ptr<Scheme> paddedSchemeFor(const Batch& batch, const Sym& least) {
  if (!least.constant()) return std::make_unique<Looped>(batch, least);
  int64_t best = ir::Interval::kHighest;
  for (int64_t length : {1, 3, 5, 7}) {
    while (length < least.hint()) length *= 2;
    best = std::min(best, length);
  }
  return schemeFor(batch, best);
}

Complex rootOfUnity(const Sym& k, const Sym& n, Direction direction, DType dtype) {
  const Expr halfTurns = cast(indexValue(k * 2), DType::F64) / cast(indexValue(n), DType::F64);
  const Complex root = {cast(math::cosPi(halfTurns), dtype), cast(math::sinPi(halfTurns), dtype)};
  return direction == Direction::Forward ? conj(root) : root;
}

Table tableOf(Builder& builder, const Shape& shape, const Table& number) {
  const Tensor table = storedRowMajor(builder, concat({2}, shape), [&](const Index& i) {
    return number(without(i, 0)).part(i[0]);
  });
  return [=](const Index& i) { return Complex{table(concat({0}, i)), table(concat({1}, i))}; };
}

}  // namespace aotc::lowering::fft
