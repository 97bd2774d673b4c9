#include "lowering/ops/linalg/jacobi.h"

#include <cmath>

#include "lowering/ops/elementary.h"
#include "lowering/ops/linalg/stack.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/reductions.h"

namespace aotc::lowering::linalg {
namespace {

/// Convergence is quadratic in the end, and seldom takes more than 15.
constexpr int kMostSweeps = 60;
/// The elements are scaled, so a product of two rows as small as this is far below their rounding.
constexpr double kNegligible = 0x1p-400;

/// What rounding can leave of the product of two orthogonal rows with these squared lengths.
Expr roundingOf(const Expr& first, const Expr& second, const Sym& width) {
  const Expr cosine = (sqrt(cast(indexValue(width), DType::F64)) + 2) * 0x1p-51;
  return maximum(sqrt(first * second) * cosine, kNegligible);
}

/// A round of a tournament. The players but the last sit in a circle, and each meets its mirror
/// image. The one on the mirror meets the last, or rests if their number is odd.
class Round {
 public:
  static Sym countFor(const Sym& players) { return floorDiv(players + 1, 2) * 2 - 1; }

  Round(const Sym& players, const Sym& number)
      : circle_(max(countFor(players), 1)), resting_(mod(players, 2)), mirror_(number) {}

  Sym first(const Sym& pair) const { return mod(mirror_ + pair + resting_, circle_); }
  Sym second(const Sym& pair) const {
    return choose(equal(pair + resting_, 0), circle_, mod(mirror_ - pair - resting_, circle_));
  }
  /// -1 for a player who rests.
  Sym pairOf(const Sym& player) const {
    const Sym distance = mod(player - mirror_, circle_);
    return less(player, circle_) * min(distance, circle_ - distance) - resting_;
  }
  Sym isFirst(const Sym& player) const {
    return both(less(player, circle_), less(mod(player - mirror_, circle_) * 2, circle_));
  }

 private:
  Sym circle_;
  Sym resting_;
  Sym mirror_;
};

/// The elements of `rows`, which lie as `like` does, after a round.
ElementFn turned(const Workspace& like, const Tensor& rows, const Sym& width, const Round& round) {
  const Sym pairs = floorDiv(rows.size(1), 2);
  const Tensor tangents = like.temporary({pairs}, [&](const Index& i) {
    const auto dot = [&](const Sym& a, const Sym& b) {
      return reduce(Op::Add, {width},
                    [&](const Index& k) { return rows({i[0], a, k[0]}) * rows({i[0], b, k[0]}); });
    };
    const Sym a = round.first(i[1]);
    const Sym b = round.second(i[1]);
    const Expr overlap = dot(a, b) * 2;
    const Expr excess = dot(b, b) - dot(a, a);
    const Expr tangent =
        overlap / (excess + copySign(sqrt(excess * excess + overlap * overlap), excess));
    // Well short of what counts as orthogonal, which a sum in another order decides.
    return select(abs(overlap) * 2 > roundingOf(dot(a, a), dot(b, b), width), tangent, 0);
  });
  const Tensor cosines = like.temporary(
      {pairs}, [&](const Index& i) { return 1 / sqrt(tangents(i) * tangents(i) + 1); });
  return [=](const Index& i) {
    const Sym plays = lessEqual(0, round.pairOf(i[1]));
    const Index pair = {i[0], max(round.pairOf(i[1]), 0)};
    const Sym isFirst = round.isFirst(i[1]);
    const Sym other = choose(isFirst, round.second(pair[1]), round.first(pair[1]));
    const Expr tangent = select(condition(isFirst), -tangents(pair), tangents(pair));
    const Expr own = (rows(i) + tangent * rows(with(i, 1, other))) * cosines(pair);
    return select(condition(plays), own, rows(i));
  };
}

/// A round cannot be in place, but the second of two can go back to where the first came from.
void sweepOnce(const Workspace& rows, const Sym& width) {
  const Sym players = rows.size(1);
  const int together = players.hint() > 4 ? 2 : 1;
  forEach(*rows.builder, ceilDiv(Round::countFor(players), together), [&](const Sym& step) {
    ElementFn element = turned(rows, rows, width, Round(players, step * together));
    if (together == 2) {
      element = turned(rows, rows.temporary(without(rows.shape, 0), element), width,
                       Round(players, step * 2 + 1));
    }
    rows.set(element);
  });
}

/// A tensor of one bool.
Tensor anyOverlap(const Workspace& all, const Sym& width, const std::optional<Tensor>& slack) {
  const Tensor rows = narrow(all, 2, 0, width);
  const Tensor gram = multiply(rows, transposed(rows));
  const Sym n = rows.size(1);
  const Tensor squares =
      all.temporary({n}, [&](const Index& i) { return gram({i[0], i[1], i[1]}); });
  const Tensor overlaps = all.temporary({n}, [&](const Index& i) {
    // Of two rows, it is the shorter that would move.
    const Expr distances = reduce(Op::Add, {n}, [&](const Index& k) {
      const Expr overlap = gram({i[0], i[1], k[0]});
      const Expr other = squares({i[0], k[0]});
      const Expr counts = ~condition(equal(i[1], k[0])) & (other >= squares(i)) &
                          (abs(overlap) > roundingOf(squares(i), other, width));
      return select(counts, slack ? overlap * overlap / other : constant(DType::F64, 1), 0);
    });
    return slack ? sqrt(distances) > (*slack)({i[0], 0, 0}) : distances > 0;
  });
  return Axes::from(overlaps, 0).reduce(Op::Or, overlaps);
}

}  // namespace

Scaled scaleToOne(const Tensor& stack) {
  const Tensor most = overMatrices(stack, Op::Max, [&](const Index& i) { return abs(stack(i)); });
  const Tensor scale = stack.builder->stored(most.shape, rowMajor(3), [&](const Index& i) {
    const Expr checked =
        stack.builder->check(most(i) < HUGE_VAL, most(i), "a matrix holds NaN or an infinity");
    const Expr bits = bitcast(clamp(checked, 0x1p-1020, 0x1p1020), DType::I64);
    return bitcast(bits >> 52 << 52, DType::F64);
  });
  return {map({stack, scale}, [](const Scalars& e) { return e[0] * (1 / e[1]); }), scale};
}

void orthogonalizeRows(const Workspace& rows, const Sym& width,
                       const std::optional<Tensor>& slack) {
  Builder& builder = *rows.builder;
  if (rows.numel() == 0 || rows.size(1).bounds().max < 2) return;
  repeatWhile(
      builder, [&](const Sym&) { return truthOf(anyOverlap(rows, width, slack)); },
      [&](const Sym& sweep) {
        builder.require(less(sweep, kMostSweeps),
                        "Jacobi's method did not converge on a matrix in {0} sweeps", sweep);
        sweepOnce(rows, width);
      });
}

Tensor lengthsOfRows(const Tensor& stack) {
  return store(*stack.builder, with(stack.shape, 2, 1), layoutFor(stack), [&](const Index& i) {
    return sqrt(reduce(Op::Add, {stack.size(2)}, [&](const Index& k) {
      return stack(with(i, 2, k[0])) * stack(with(i, 2, k[0]));
    }));
  });
}

}  // namespace aotc::lowering::linalg
