// Small matrices go to Jacobi's method. Larger ones are reflected into tridiagonal form, and then
// divided and conquered (Cuppen, 1981), with all the merges of one level at once. No size depends
// on the data, since nothing is deflated: poles are moved apart and weights away from zero, by less
// than rounding, and Gu and Eisenstat's weights (1994) keep the vectors orthogonal even so.
#include "lowering/ops/linalg/eigen.h"

#include <cmath>

#include "lowering/ops/linalg/householder.h"
#include "lowering/ops/linalg/jacobi.h"
#include "lowering/ops/linalg/stack.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/matmul.h"
#include "lowering/ops/sorting.h"

namespace aotc::lowering::linalg {
namespace {

constexpr int64_t kLargestUndivided = 16;
constexpr int64_t kLargestLeaf = 8;
/// With these, no root lies within 2⁻⁴⁰⁰ of a pole, so nothing overflows when it is squared.
constexpr double kLeastWeight = 0x1p-100;
constexpr double kLeastGap = 0x1p-150;

/// The quotients vᵀ A v are exact for a diagonal matrix, and have no error from any shift.
Tensor rayleighQuotients(const Tensor& vectors, const ElementFn& image) {
  return store(*vectors.builder, without(vectors.shape, 2), layoutFor(vectors),
               [&](const Index& i) {
                 return reduce(Op::Add, {vectors.size(2)}, [&](const Index& k) {
                   return vectors({i[0], i[1], k[0]}) * image({i[0], i[1], k[0]});
                 });
               });
}

/// Shifted, the matrix is positive-definite and well-conditioned, and so its rows turn into its
/// eigenvectors.
Eigenpairs diagonalizeByTurns(const Tensor& symmetric) {
  const Workspace a(symmetric, layoutFor(symmetric));
  const Tensor squares = overMatrices(a, Op::Add, [&](const Index& i) { return a(i) * a(i); });
  const Tensor shift = a.temporary(
      {}, [&](const Index& i) { return maximum(sqrt(squares({i[0], 0, 0})) * 2, 0x1p-100); });
  const Workspace rows(*a.builder, a.shape, a.layout(), [&](const Index& i) {
    return a(i) + select(condition(equal(i[1], i[2])), shift({i[0]}), 0);
  });
  orthogonalizeRows(rows, a.size(2));
  const Tensor lengths = lengthsOfRows(rows);
  const Tensor vectors = a.temporary(
      without(a.shape, 0), [&](const Index& i) { return rows(i) / lengths.broadcast(i); });
  return {rayleighQuotients(vectors, multiply(vectors, a)), [=] { return vectors; }};
}

/// The matrix is Q T Qᵀ. Q's first reflection is the identity.
struct Tridiagonal {
  Tensor diagonal;
  Tensor beside;  ///< Its last element is 0.
  Reflections q;
};

Tridiagonal tridiagonalize(const Tensor& symmetric) {
  constexpr int kLineDoubles = 8;
  Builder& builder = *symmetric.builder;
  const Sym n = symmetric.size(1);
  const Workspace a(symmetric, Layout::Rows);
  const Workspace scales(zeros(builder, {a.size(0), n}), Layout::Rows);
  forEach(builder, n - 1, [&](const Sym& j) {
    const Sym next = j + 1;
    const Reflection found =
        reflectionOf(a, n - next, [&](const Index& i) { return a({i[0], j, next + i[1]}); });
    scales.place({next}, unsqueeze(found.scale, 1));
    a.set({j, next}, {1, n - next}, [&](const Index& i) {
      return select(condition(equal(i[2], next)), found.image({i[0]}),
                    found.vector({i[0], i[2] - next}));
    });
    // Rows are taken from the start of a cache line, and so the vectors have zeros before them.
    const Sym from = floorDiv(next, kLineDoubles) * kLineDoubles;
    const auto padded = [&](const ElementFn& element) {
      return a.temporary({n}, [&](const Index& i) {
        return guarded(lessEqual(next, i[1]), element({i[0], i[1] - next}), 0);
      });
    };
    const Tensor v = padded(found.vector);
    const Tensor p = a.temporary({n - next}, [&](const Index& i) {
      return found.scale({i[0]}) * reduce(Op::Add, {n - from}, [&](const Index& k) {
               return a({i[0], next + i[1], from + k[0]}) * v({i[0], from + k[0]});
             });
    });
    const Tensor overlap = a.temporary({}, [&](const Index& i) {
      return found.scale(i) * 0.5 * reduce(Op::Add, {n - next}, [&](const Index& k) {
               return p({i[0], k[0]}) * found.vector({i[0], k[0]});
             });
    });
    const Tensor w =
        padded([&](const Index& i) { return p(i) - overlap({i[0]}) * found.vector(i); });
    a.set({next, from}, {n - next, n - from}, [&](const Index& i) {
      return a(i) - v({i[0], i[1]}) * w({i[0], i[2]}) - w({i[0], i[1]}) * v({i[0], i[2]});
    });
  });
  const auto vectorAt = [&](const Index& i) { return Index{i[0], max(i[2] - 1, 0), i[1]}; };
  return {.diagonal = a.temporary({n}, [&](const Index& i) { return a({i[0], i[1], i[1]}); }),
          .beside = a.temporary({n},
                                [&](const Index& i) {
                                  return guarded(less(i[1] + 1, n), a({i[0], i[1], i[1] + 1}), 0);
                                }),
          .q = {builder.view(a, a.shape, vectorAt), scales}};
}

/// The eigenvalues of diag(poles) + weights weightsᵀ, for each [count, merge]. The poles ascend
/// strictly, and each root lies between its own and the next. It is held as an offset from the
/// nearer of those, so that its distance from any pole has a small relative error.
struct Roots {
  Roots(const Tensor& poles, const Tensor& weights);

  Tensor origins;
  Tensor offsets;
};

Roots::Roots(const Tensor& poles, const Tensor& weights) {
  // The exponent and 8 more. Then each of Newton's steps doubles them.
  constexpr int kBisectedBits = 19;
  constexpr int kNewtonSteps = 3;
  Builder& builder = *poles.builder;
  const Sym size = poles.size(2);
  const auto store = [&](const ElementFn& element) {
    return builder.stored(poles.shape, rowMajor(3), element);
  };
  const Tensor squares = store([&](const Index& i) { return weights(i) * weights(i); });
  // The secular function, which rises from each pole to the next. Two terms share a division.
  const auto secular = [&](const Index& i, const Expr& origin, const Expr& offset) {
    return 1 + reduce(Op::Add, {floorDiv(size, 2)}, [&](const Index& k) {
             const Index a = with(i, 2, k[0] * 2);
             const Index b = with(i, 2, k[0] * 2 + 1);
             const Expr toA = (poles(a) - origin) - offset;
             const Expr toB = (poles(b) - origin) - offset;
             return (squares(a) * toB + squares(b) * toA) / (toA * toB);
           });
  };
  const auto nextPole = [&](const Index& i) { return poles(with(i, 2, min(i[2] + 1, size - 1))); };
  const Tensor total = builder.compute(without(poles.shape, 2), [&](const Index& i) {
    return reduce(Op::Add, {size}, [&](const Index& k) { return squares(concat(i, k)); });
  });
  // The furthest that the offset can be, with its sign.
  const Tensor reach = store([&](const Index& i) {
    const Expr half = (nextPole(i) - poles(i)) * 0.5;
    return select(condition(equal(i[2], size - 1)), total({i[0], i[1]}),
                  select(secular(i, poles(i), half) < 0, -half, half));
  });
  origins = store([&](const Index& i) { return select(reach(i) < 0, nextPole(i), poles(i)); });

  // Positive floats are ordered as their bits are, so bisection finds one bit at a time.
  const Workspace sizes(zeros(builder, poles.shape), Layout::Rows);
  forEach(builder, kBisectedBits, [&](const Sym& step) {
    sizes.set([&](const Index& i) {
      const Expr bit = 1 << indexValue(62 - step);
      const Expr trial = bitcast(bitcast(sizes(i), DType::I64) | bit, DType::F64);
      const Expr value = secular(i, origins(i), copySign(minimum(trial, abs(reach(i))), reach(i)));
      const Expr fallsShort = select(reach(i) < 0, -value, value) <= 0;
      return select(fallsShort & (trial <= abs(reach(i))), trial, sizes(i));
    });
  });
  // No pole is nearer than the origin, so the relative error is squared. Where rounding hides the
  // root, any place in the bracket will do.
  const Workspace refined(sizes, Layout::Rows);
  const auto offset = [&](const Index& i) { return copySign(refined(i), reach(i)); };
  forEach(builder, kNewtonSteps, [&](const Sym&) {
    refined.set([&](const Index& i) {
      const Expr slope = reduce(Op::Add, {size}, [&](const Index& k) {
        const Expr distance = (poles(with(i, 2, k[0])) - origins(i)) - offset(i);
        return squares(with(i, 2, k[0])) / (distance * distance);
      });
      const Expr change = secular(i, origins(i), offset(i)) / slope;
      return clamp(refined(i) + select(reach(i) < 0, change, -change), sizes(i),
                   minimum(sizes(i) * (1 + 0x1p-8), abs(reach(i))));
    });
  });
  offsets = store(offset);
}

/// Merges neighbouring problems of `width`, of which there are twice `merges`. A row of `vectors`
/// starts with an eigenvector of its own problem. `beside` has the elements that join them.
void merge(const Workspace& values, const Workspace& vectors, const Tensor& beside,
           const Sym& merges, const Sym& width) {
  Builder& builder = *values.builder;
  const Sym size = width * 2;
  const Shape shape = {values.size(0), merges, size};
  const auto store = [&](const ElementFn& element) {
    return builder.stored(shape, rowMajor(3), element);
  };
  const auto sumOver = [&](Op combine, const Index& i, const ElementFn& element) {
    return reduce(combine, {size}, [&](const Index& k) { return element(with(i, 2, k[0])); });
  };
  const Tensor given = store([&](const Index& i) { return values({i[0], i[1] * size + i[2]}); });
  const Tensor order = argsort(given);
  const Tensor sorted = store([&](const Index& i) { return elementAt(given, i, 2, order(i)); });
  const Tensor poles = store([&](const Index& i) {
    return sumOver(Op::Max, i, [&](const Index& k) {
      const Expr gap = abs(sorted(k)) * 0x1p-51 + kLeastGap;
      const Expr gaps = cast(indexValue(i[2] - k[2]), DType::F64);
      return select(gaps < 0, -HUGE_VAL, sorted(k) + gaps * gap);
    });
  });
  const Tensor weights = store([&](const Index& i) {
    const Expr joint = beside({i[0], i[1] * size + width - 1});
    const Expr weight = sqrt(abs(joint)) * let(order(i), size, [&](const Sym& k) {
                          const Sym isLeft = less(k, width);
                          const Expr edge = vectors({i[0], i[1] * size + k, isLeft * (width - 1)});
                          return select(condition(isLeft) | (joint > 0), edge, -edge);
                        });
    return copySign(maximum(abs(weight), kLeastWeight), weight);
  });

  const Roots roots(poles, weights);
  const auto distance = [&](const Index& root, const Expr& pole) {
    return (roots.origins(root) - pole) + roots.offsets(root);
  };
  // The weights of which those are the exact roots, by Löwner's formula.
  const Tensor exact = store([&](const Index& i) {
    const Expr square = sumOver(Op::Mul, i, [&](const Index& k) {
      return distance(k, poles(i)) / select(condition(equal(k[2], i[2])), 1, poles(k) - poles(i));
    });
    return copySign(sqrt(square), weights(i));
  });
  const Tensor norms = store([&](const Index& i) {
    return 1 / sqrt(sumOver(Op::Add, i, [&](const Index& k) {
             const Expr element = exact(k) / distance(i, poles(k));
             return element * element;
           }));
  });

  const Tensor ranks = argsort(order);
  const auto unsorted = [&](const Tensor& x) {
    return store([&](const Index& i) { return elementAt(x, i, 2, ranks(i)); });
  };
  const Tensor ownPoles = unsorted(poles);
  const Tensor ownWeights = unsorted(exact);
  // Each half of a new vector is a mixture of the vectors of one problem.
  const Shape halves = {values.size(0), merges, 2};
  const Tensor mixtures = builder.compute(concat(halves, {size, width}), [&](const Index& i) {
    const Index root = {i[0], i[1], i[3]};
    const Index old = {i[0], i[1], i[2] * width + i[4]};
    return ownWeights(old) / distance(root, ownPoles(old)) * norms(root);
  });
  const Tensor olds = builder.view(vectors, concat(halves, {width, width}), [&](const Index& i) {
    return Index{i[0], i[1] * size + i[2] * width + i[3], i[4]};
  });
  const Tensor mixed = matmul(mixtures, olds, Rounding::Forbidden);
  builder.write(builder.view(vectors, mixed.shape,
                             [&](const Index& i) {
                               return Index{i[0], i[1] * size + i[3], i[2] * width + i[4]};
                             }),
                mixed);
  builder.write(
      builder.view(values, shape, [&](const Index& i) { return Index{i[0], i[1] * size + i[2]}; }),
      builder.compute(shape, [&](const Index& i) { return roots.origins(i) + roots.offsets(i); }));
}

/// The eigenvectors of T, as rows.
Tensor divideAndConquer(const Tridiagonal& t) {
  Builder& builder = *t.diagonal.builder;
  const Sym count = t.diagonal.size(0);
  const Sym n = t.diagonal.size(1);
  // Any number of levels is right at any size.
  int levels = 1;
  while (n.hint() > kLargestLeaf << levels) ++levels;
  const int64_t leaves = int64_t{1} << levels;
  const Sym leaf = max(ceilDiv(n, leaves), 1);
  const Shape padded = {count, leaf * leaves};

  // The padding is diagonal, and has the greatest eigenvalues.
  const Tensor bound = builder.stored({count}, rowMajor(1), [&](const Index& i) {
    return 1 + 3 * reduce(Op::Max, {n}, [&](const Index& k) {
                 return maximum(abs(t.diagonal(concat(i, k))), abs(t.beside(concat(i, k))));
               });
  });
  const Tensor beside = builder.stored(
      padded, rowMajor(2), [&](const Index& i) { return guarded(less(i[1], n), t.beside(i), 0); });
  // What joins two leaves has rank one, once their corners have given up as much.
  const Tensor diagonal = builder.stored(padded, rowMajor(2), [&](const Index& i) {
    const Sym place = mod(i[1], leaf);
    const Expr before =
        guarded(both(less(0, i[1]), equal(place, 0)), abs(beside({i[0], i[1] - 1})), 0);
    const Expr after = select(condition(equal(place, leaf - 1)), abs(beside(i)), 0);
    return guarded(less(i[1], n), t.diagonal(i), maximum(bound({i[0]}), 1)) - before - after;
  });
  const Tensor blocks = builder.compute({count * leaves, leaf, leaf}, [&](const Index& i) {
    const Index at = {floorDiv(i[0], leaves), mod(i[0], leaves) * leaf + min(i[1], i[2])};
    const Sym distance = max(i[1] - i[2], i[2] - i[1]);
    return select(condition(equal(distance, 0)), diagonal(at),
                  select(condition(equal(distance, 1)), beside(at), 0));
  });
  const Eigenpairs solved = diagonalizeByTurns(blocks);

  const Workspace values(reshape(solved.values, padded), Layout::Rows);
  const Workspace vectors(zeros(builder, concat(padded, {padded[1]})), Layout::Rows);
  vectors.place({0, 0}, reshape(solved.vectors(), concat(padded, {leaf})));
  forEach(builder, levels, [&](const Sym& level) {
    const auto powerOfTwo = [&](const Sym& exponent) {
      Sym power = 0;
      for (int e = 0; e < levels; ++e) power = power + equal(exponent, e) * (int64_t{1} << e);
      return symbolFor(builder, power, {1, leaves / 2}, power.hint());
    };
    const Sym merges = powerOfTwo(levels - 1 - level);
    merge(values, vectors, beside, merges, leaf * powerOfTwo(level));
  });
  return window(vectors, {0, 0}, {n, n});
}

Eigenpairs diagonalizeByDividing(const Tensor& symmetric) {
  const Sym n = symmetric.size(1);
  const Tridiagonal t = tridiagonalize(symmetric);
  const Tensor v = divideAndConquer(t);
  const Tensor values = rayleighQuotients(v, [&](const Index& i) {
    // The elements on both sides of the diagonal add the same.
    const Expr next = guarded(less(i[2] + 1, n), v(with(i, 2, i[2] + 1)), 0);
    return t.diagonal({i[0], i[2]}) * v(i) + 2 * t.beside({i[0], i[2]}) * next;
  });
  return {values, [=] { return transposed(t.q.times(transposed(v), false)); }};
}

}  // namespace

bool gainsFromDividing(const Tensor& stack) { return stack.size(1).hint() > kLargestUndivided; }

Eigenpairs diagonalize(const Tensor& symmetric) {
  const auto [a, scale] = scaleToOne(symmetric);
  const Eigenpairs found = gainsFromDividing(a) ? diagonalizeByDividing(a) : diagonalizeByTurns(a);
  return {map({found.values, selectAt(scale, 2, 0)}, [](const Scalars& e) { return e[0] * e[1]; }),
          found.vectors};
}

}  // namespace aotc::lowering::linalg
