// Bunch and Kaufman's factorization of a symmetric matrix, stored as LAPACK stores it. A pivot is
// a block of one row or of two, and has the row, from 1, that its last was swapped with. Both rows
// of a pair have that negated. A swap leaves the earlier columns of L as they are.
#include <cmath>

#include "lowering/ops/linalg/stack.h"
#include "lowering/ops/linalg/steps.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/sorting.h"

namespace aotc::lowering::linalg {
namespace {

/// The x for which [first, across; across, second] x = y. Scaling keeps the determinant in range.
struct PairSolution {
  PairSolution(const Expr& first, const Expr& across, const Expr& second, const Expr& upperY,
               const Expr& lowerY) {
    const Expr a = first / across;
    const Expr c = second / across;
    const Expr scale = 1 / (a * c - 1) / across;
    upper = scale * (c * upperY - lowerY);
    lower = scale * (a * lowerY - upperY);
  }

  Expr upper;
  Expr lower;
};

/// For each matrix, the pivot that starts at row `k`.
Tensor choosePivot(const Workspace& a, const Sym& k) {
  // It gives the least bound on the growth of elements.
  const double threshold = (1 + std::sqrt(17.0)) / 8;
  const Sym length = a.size(1) - k;
  // Of an element that is off the diagonal.
  const auto size = [&](const Sym& matrix, const Sym& row, const Sym& offset) {
    const Expr element = a({matrix, row, k + offset});
    return select(condition(equal(row, k + offset)) | isNan(element), 0, abs(element));
  };
  const Tensor rival = a.temporary({}, [&](const Index& i) {
    return indexValue(k) +
           positionOfGreatest(length, [&](const Sym& c) { return size(i[0], k, c); });
  });
  const Tensor greatest = a.temporary({2}, [&](const Index& i) {
    const Expr row = select(condition(equal(i[1], 0)), indexValue(k), rival({i[0]}));
    return reduce(Op::Max, {length}, [&](const Index& c) {
      return let(row, a.size(1), [&](const Sym& r) { return size(i[0], r, c[0]); });
    });
  });
  return a.temporary({}, [&](const Index& i) {
    const Expr own = abs(a({i[0], k, k}));
    const Expr inColumn = greatest({i[0], 0});
    const Expr inRival = greatest({i[0], 1});
    const Expr stays = isNan(own) | (own >= inColumn * threshold) |
                       (own >= inColumn * threshold * (inColumn / inRival));
    const Expr other = let(rival(i), a.size(1), [&](const Sym& r) { return abs(a({i[0], r, r})); });
    return select(stays, indexValue(k + 1),
                  select(other >= inRival * threshold, rival(i) + 1, -(rival(i) + 1)));
  });
}

/// The rows from `k` on are a whole symmetric matrix, and those before it are columns of the
/// result. A matrix whose row `k` ended a pair has nothing to do.
void eliminate(const Workspace& a, const Workspace& pivots, const Sym& k) {
  const Sym n = a.size(1);
  const Sym length = n - k;
  const Sym next = min(k + 1, n - 1);
  const Tensor chosen = choosePivot(a, k);
  const Tensor pivot = a.temporary(
      {}, [&](const Index& i) { return select(eq(pivots({i[0], k}), 0), chosen(i), 0); });
  const auto rests = [&](const Index& i) { return eq(pivot({i[0]}), 0); };
  const auto isPair = [&](const Index& i) { return pivot({i[0]}) < 0; };
  const auto last = [&](const Index& i) { return indexValue(k) + cast(isPair(i), DType::I64); };
  const auto other = [&](const Index& i) {
    return select(rests(i), indexValue(k), abs(pivot({i[0]})) - 1);
  };
  pivots.set({k}, {next - k + 1}, [&](const Index& i) {
    return select(rests(i) | (indexValue(i[1]) > last(i)), pivots(i), pivot({i[0]}));
  });

  // After the swap: row k, the next, and the one that the pivot came from.
  const Tensor rows = a.temporary({3, length}, [&](const Index& i) {
    const auto source = [&](const Expr& at) {
      return select(eq(at, last(i)), other(i), select(eq(at, other(i)), last(i), at));
    };
    const Expr row = select(condition(equal(i[1], 2)), other(i), indexValue(min(k + i[1], next)));
    return let(source(row), n, [&](const Sym& r) {
      return elementAt(a, {i[0], r, 0}, 2, source(indexValue(k + i[2])));
    });
  });
  const Tensor factors = a.temporary({2, length}, [&](const Index& i) {
    const auto at = [&](int row, const Sym& column) { return rows({i[0], row, column}); };
    const PairSolution pair(at(0, 0), at(0, next - k), at(1, next - k), at(0, i[2]), at(1, i[2]));
    const Expr single = select(abs(at(0, 0)) > 0, at(0, i[2]) / at(0, 0), 0);
    return select(condition(equal(i[1], 0)), select(isPair(i), pair.upper, single),
                  select(isPair(i), pair.lower, 0));
  });
  a.set({k, k}, {length, length}, [&](const Index& i) {
    const Sym r = i[1] - k;
    const Sym c = i[2] - k;
    const auto term = [&](int which) { return rows({i[0], which, r}) * factors({i[0], which, c}); };
    const Expr swapped = select(eq(indexValue(i[1]), other(i)), rows({i[0], 2, c}),
                                select(eq(indexValue(i[2]), other(i)), rows({i[0], 2, r}), a(i)));
    const Expr once = swapped - term(0);
    return select(rests(i), a(i), select(isPair(i), once - term(1), once));
  });
  a.set({k, k}, {next - k + 1, length}, [&](const Index& i) {
    const Index own = {i[0], i[1] - k, i[2] - k};
    // A pivot of zero or NaN eliminates nothing, and keeps its column.
    const Expr isInL = (indexValue(i[2]) > last(i)) & (isPair(i) | (abs(rows({i[0], 0, 0})) > 0));
    return select(rests(i) | (indexValue(i[1]) > last(i)), a(i),
                  select(isInL, factors(own), rows(own)));
  });
}

Tensors factorize(const Call& call) {
  Builder& builder = call.builder();
  const Tensor given = squareStackOf(call.self());
  const Workspace a(mirrored(given, false), layoutFor(given));
  const Workspace pivots(zeros(builder, without(a.shape, 2), DType::I64), a.layout());
  forEach(builder, a.size(1), [&](const Sym& k) { eliminate(a, pivots, k); });
  const Tensor singles =
      map({a, unsqueeze(pivots, 2)}, [](const Scalars& e) { return select(e[1] > 0, e[0], 1); });
  const Tensor failures = firstFailure(singles, [](const Expr& x) { return ~(abs(x) > 0); });
  if (checksErrors(call))
    requireSuccess(failures, "the matrix is singular: its pivot number {0} is zero or NaN");
  return resultsOf(call, {transposed(upperPart(a, a.size(1))), pivots, failures});
}

/// For each row: 1 if it starts a pair, -1 if it ends one, and otherwise 0.
Tensor findPairs(const Tensor& pivots) {
  Builder& builder = *pivots.builder;
  const Sym n = pivots.size(1);
  const Tensor counts = runningCount(map({pivots}, [](const Scalars& e) { return e[0] < 0; }), 1);
  Tensor pairs = map({pivots, counts},
                     [](const Scalars& e) { return select(e[0] < 0, (e[1] & 1) * 2 - 1, 0); });
  const Tensor faults = builder.compute(pivots.shape, [&](const Index& i) {
    const Expr isInRange = (abs(pivots(i)) >= 1) & (abs(pivots(i)) <= indexValue(n));
    const Expr hasSecond =
        condition(less(i[1] + 1, n)) & (pivots({i[0], min(i[1] + 1, n - 1)}) < 0);
    return select(isInRange & (hasSecond | (pairs(i) < 1)), 0, indexValue(i[1] + 1));
  });
  requireSuccess(faults, "pivot number {0} is not one that ldl_factor could have given");
  return pairs;
}

Tensors solve(const Call& call) {
  Builder& builder = call.builder();
  const Shape batch = batchOf({call.self(), call.tensor("B")});
  const Tensor a = stackOf(call.self(), batch);
  const Tensor b = stackOf(call.tensor("B"), batch);
  const Sym n = a.size(1);
  builder.require(equal(a.size(2), n), "a matrix of {0} by {1} is not square", n, a.size(2));
  builder.require(equal(b.size(1), n), "sizes {0} and {1} must match", b.size(1), n);
  const Tensor pivots = reshape(
      expand(convert(call.tensor("pivots"), DType::I64), concat(batch, {n})), {a.size(0), n});
  const Tensor pairs = findPairs(pivots);
  const Workspace x(window(b, {0, 0}, {n, b.size(2)}), layoutFor(b));

  // The first row of a pair makes its swap.
  const auto swap = [&](const Sym& k) {
    x.swapRows([&](const Sym& m) { return indexValue(k) + maximum(pairs({m, k}), 0); },
               [&](const Sym& m) {
                 return select(pairs({m, k}) < 0, indexValue(k), abs(pivots({m, k})) - 1);
               });
  };
  const auto timesL = [&](const Sym& m, const Sym& row, const Sym& k, const Expr& value) {
    const Expr isBelowPivot = indexValue(row - k) > maximum(pairs({m, k}), 0);
    return select(isBelowPivot, a({m, row, k}) * value, 0);
  };
  forEach(builder, n, [&](const Sym& k) {
    swap(k);
    const Tensor row = x.temporary({x.size(2)}, [&](const Index& i) { return x({i[0], k, i[1]}); });
    x.set({k, 0}, {n - k, x.size(2)},
          [&](const Index& i) { return x(i) - timesL(i[0], i[1], k, row({i[0], i[2]})); });
  });
  x.set([&](const Index& i) {
    const auto pairFrom = [&](const Sym& upper, const Sym& lower) {
      return PairSolution(a({i[0], upper, upper}), a({i[0], lower, upper}), a({i[0], lower, lower}),
                          x(with(i, 1, upper)), x(with(i, 1, lower)));
    };
    const Expr kind = pairs({i[0], i[1]});
    return select(
        kind > 0, pairFrom(i[1], min(i[1] + 1, n - 1)).upper,
        select(kind < 0, pairFrom(max(i[1] - 1, 0), i[1]).lower, x(i) / a({i[0], i[1], i[1]})));
  });
  forEach(builder, n, [&](const Sym& step) {
    const Sym k = n - 1 - step;
    x.place({k, 0}, x.temporary({1, x.size(2)}, [&](const Index& i) {
      return x(with(i, 1, k)) - reduce(Op::Add, {n - k}, [&](const Index& r) {
               return timesL(i[0], k + r[0], k, x(with(i, 1, k + r[0])));
             });
    }));
    swap(k);
  });
  return resultsOf(call, {x});
}

}  // namespace

void addIndefiniteOperators(OperatorTable& ops) {
  ops.add({"linalg_ldl_factor (self, hermitian=False)",
           "linalg_ldl_factor_ex (self, hermitian=False, check_errors=False)"},
          factorize);
  ops.add("linalg_ldl_solve (LD, pivots, B, hermitian=False)", solve);
}

}  // namespace aotc::lowering::linalg
