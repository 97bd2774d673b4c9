#include "lowering/ops/fft/passes.h"

#include <algorithm>
#include <bit>

#include "lowering/ops/elementary.h"
#include "lowering/ops/fft/looped.h"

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
    return pick(butterfly(inputs, direction), at[0]).part(part);
  }
};

/// Blocks of neighbouring sequences go through the passes together, as [position, part, lane]. A
/// sequence is named {outer, block, lane}.
class SideBySide final : public Scheme {
 public:
  /// If `isTransposed`, a block has sequences that lie one after another.
  SideBySide(const Batch& batch, const Sym& length, bool isTransposed)
      : batch_(batch),
        length_(length),
        isTransposed_(isTransposed),
        outer_(isTransposed_ ? 1 : batch.outer),
        count_(isTransposed_ ? batch.outer * batch.inner : batch.inner),
        lanes_(
            std::bit_ceil<uint64_t>(std::clamp(count_.bounds().max, kFewestLanes, lanesOf(batch)))),
        blocks_(ceilDiv(count_, lanes_)) {}

  Sequences enter(const Sequences& x, const Sym& length) const override {
    const auto renamed = [x, *this](const Index& i, const Sym& position, const Sym& part) {
      const Sym number = i[1] * lanes_ + i[2];
      const Index which =
          isTransposed_ ? unflatten(number, {batch_.outer, batch_.inner}) : Index{i[0], number};
      return guarded(less(number, count_), x(which, position, part), 0);
    };
    if (isStoredByTransform(length)) return renamed;
    // With the parts and the positions as one dimension, it is a plain transposition.
    const Tensor entered =
        storedRowMajor(batch_.builder, {outer_, blocks_, length * 2, lanes_}, [&](const Index& i) {
          return renamed({i[0], i[1], i[3]}, floorDiv(i[2], 2), mod(i[2], 2));
        });
    return [=](const Index& which, const Sym& position, const Sym& part) {
      return entered({which[0], which[1], position * 2 + part, which[2]});
    };
  }

  Sequences staged(const Sequences& x, const Sym& length) const override {
    if (isStoredByTransform(length)) return x;
    const Tensor stage =
        storedRowMajor(batch_.builder, {outer_, blocks_, length, 2, lanes_},
                       [&](const Index& i) { return x({i[0], i[1], i[4]}, i[2], i[3]); });
    return [=](const Index& which, const Sym& position, const Sym& part) {
      return stage({which[0], which[1], position, part, which[2]});
    };
  }

  Sequences transform(const Sequences& input, Direction direction) const override {
    if (!length_.constant()) {
      const Batch blocks = {batch_.builder, batch_.dtype, outer_, blocks_};
      return transformInLoops(blocks, lanes_, length_, input, direction);
    }
    const Table roots = rootsOfUnity(batch_, length_, direction);
    Sequences x = input;
    int64_t done = 1;
    for (const int radix : radicesOf(length_.hint()).value_or(std::vector<int>())) {
      const Pass pass{radix, done, length_.hint() / done / radix};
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
  bool isStoredByTransform(const Sym& length) const {
    return length == length_ && !length.constant();
  }

  Batch batch_;
  Sym length_;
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
    if (rows_ * columns_ > kLongestTable) return rootsInSteps(batch_, columns_, rows_);
    return tableOf(batch_.builder, {columns_, rows_}, [&](const Index& i) {
      return rootOfUnity(i[0] * i[1], rows_ * columns_, Direction::Forward, batch_.dtype);
    });
  }

  int64_t rows_;
  int64_t columns_;
};

/// The same steps, for a length that only a call knows.
class LoopedFourStep final : public OneByOne {
 public:
  LoopedFourStep(const Batch& batch, const Sym& length) : OneByOne(batch), length_(length) {}

  Sequences transform(const Sequences& x, Direction direction) const override {
    return transformInLoops(batch_, 1, length_, x, direction);
  }

 private:
  Sym length_;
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
  const int64_t n = length.hint();
  const int64_t lanes = lanesOf(batch);
  const bool isNarrow = batch.inner.hint() < lanes / 2;
  if (!length.constant()) {
    if (isNarrow && (n >= kShortestBetterFolded || (batch.outer * batch.inner).hint() < lanes))
      return std::make_unique<LoopedFourStep>(batch, length);
    return std::make_unique<SideBySide>(batch, length, isNarrow);
  }
  if (!radicesOf(n)) return nullptr;
  const bool areFew = (batch.outer * batch.inner).bounds().max <= lanes / 2;
  const bool fillsLanes = n % (lanes * lanes) == 0;
  if (isNarrow && (n > kLongestSideBySide || (fillsLanes && n >= kShortestBetterFolded) ||
                   (areFew && n >= kShortestFolded))) {
    const int64_t rows = rowsToFold(n, lanes);
    return std::make_unique<FourStep>(batch, rows, n / rows);
  }
  return std::make_unique<SideBySide>(batch, n, isNarrow);
}

int64_t paddedLength(int64_t least) {
  int64_t best = ir::Interval::kHighest;
  for (int64_t length : {1, 3, 5, 7}) {
    while (length < least) length *= 2;
    best = std::min(best, length);
  }
  return best;
}

Complex rootOfUnity(const Sym& k, const Sym& n, Direction direction, DType dtype) {
  const Expr power = cast(indexValue(k), DType::F64);
  const Expr order = cast(indexValue(n), DType::F64);
  // Whole turns go while the numbers are still exact.
  const Expr halfTurns = (power - floor(power / order) * order) * 2 / order;
  const Complex root = {cast(math::cosPi(halfTurns), dtype), cast(math::sinPi(halfTurns), dtype)};
  return direction == Direction::Forward ? conj(root) : root;
}

Table tableOf(Builder& builder, const Shape& shape, const Table& number) {
  const Tensor table = storedRowMajor(builder, concat({2}, shape), [&](const Index& i) {
    const Complex z = number(without(i, 0));
    // A branch saves computing both the sine and the cosine for each part.
    return contains(z.re, Op::Load) ? z.part(i[0]) : guarded(equal(i[0], 0), z.re, z.im);
  });
  return [=](const Index& i) { return Complex{table(concat({0}, i)), table(concat({1}, i))}; };
}

Table rootsInSteps(const Batch& batch, const Sym& rows, const Sym& columns) {
  const auto tableFor = [&](const Sym& count, int64_t step) {
    return tableOf(batch.builder, {count, columns}, [&](const Index& i) {
      return rootOfUnity(i[0] * step * i[1], rows * columns, Direction::Forward, batch.dtype);
    });
  };
  const Table coarse = tableFor(ceilDiv(rows, kFineSteps), kFineSteps);
  const Table fine = tableFor(kFineSteps, 1);
  return [=](const Index& i) {
    return coarse({floorDiv(i[0], kFineSteps), i[1]}) * fine({mod(i[0], kFineSteps), i[1]});
  };
}

// A square may have more bits than an f64 holds.
Table chirpOf(const Batch& batch, const Sym& length, const Sym& count, Direction direction) {
  return tableOf(batch.builder, {count}, [&](const Index& n) {
    return rootOfUnity(mod(n[0] * n[0], length * 2), length * 2, direction, batch.dtype);
  });
}

Expr filterTap(const Table& chirp, const Sym& length, const Sym& padded, const Sym& n,
               const Sym& part) {
  const Sym distance = min(n, padded - n);
  return guarded(less(distance, length), conj(chirp({distance})).part(part), 0);
}

}  // namespace aotc::lowering::fft
