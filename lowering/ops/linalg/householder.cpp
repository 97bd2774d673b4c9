// The QR factorization, by reflections that are stored as LAPACK stores them.
#include "lowering/ops/elementary.h"
#include "lowering/ops/linalg/stack.h"

namespace aotc::lowering::linalg {
namespace {

/// Reflection j is 1 - scales[j] v vᵀ, where v is 1 at j and column j of `vectors` below that.
struct Reflections {
  Tensor vectors;
  Tensor scales;  ///< [count, reflections].

  /// Of `x`, as a new tensor.
  Tensor reflect(const Sym& j, const Tensor& x) const {
    const auto v = [&](const Sym& matrix, const Sym& row) {
      return select(condition(less(j, row)), vectors({matrix, row, j}), 1);
    };
    const Tensor shares = x.builder->compute(without(x.shape, 1), [&](const Index& i) {
      return scales({i[0], j}) * reduce(Op::Add, {x.size(1)}, [&](const Index& k) {
               return select(condition(less(k[0], j)), 0, v(i[0], k[0]) * x({i[0], k[0], i[1]}));
             });
    });
    return x.builder->compute(x.shape, [&](const Index& i) {
      return select(condition(less(i[1], j)), x(i), x(i) - v(i[0], i[1]) * shares({i[0], i[2]}));
    });
  }

  /// Their product, or its transpose, times `x`.
  Tensor times(const Tensor& x, bool transposes) const {
    const Sym count = scales.size(1);
    x.builder->require(equal(x.size(1), vectors.size(1)), "sizes {0} and {1} must match", x.size(1),
                       vectors.size(1));
    x.builder->require(lessEqual(count, min(vectors.size(1), vectors.size(2))),
                       "the matrix does not hold {0} reflections", count);
    Tensor result = clone(x);
    forEach(*x.builder, count, [&](const Sym& step) {
      x.builder->write(result, reflect(transposes ? step : count - 1 - step, result));
    });
    return result;
  }

  /// The first columns of their product.
  Tensor columns(const Sym& count) const {
    return times(identity(*vectors.builder, with(vectors.shape, 2, count)), false);
  }
};

/// R is left on and above the diagonal of the vectors.
Reflections factorize(const Tensor& stack) {
  Builder& builder = *stack.builder;
  const Sym steps = min(stack.size(1), stack.size(2));
  const Tensor a = clone(stack);
  const Tensor scales =
      builder.compute({a.size(0), steps}, [](const Index&) { return constant(DType::F64, 0); });
  forEach(builder, steps, [&](const Sym& j) {
    const Tensor below = builder.compute({a.size(0)}, [&](const Index& i) {
      const auto element = [&](const Index& k) {
        return select(condition(less(j, k[0])), abs(a({i[0], k[0], j})), 0);
      };
      // Scaled, so that the squares neither overflow nor vanish.
      const Expr most = maximum(reduce(Op::Max, {a.size(1)}, element), 0x1p-1000);
      return most * sqrt(reduce(Op::Add, {a.size(1)}, [&](const Index& k) {
               return element(k) / most * (element(k) / most);
             }));
    });
    const auto head = [&](const Index& i) { return a({i[0], j, j}); };
    const auto isDone = [&](const Index& i) { return eq(below({i[0]}), 0); };
    const Tensor diagonal = builder.compute(below.shape, [&](const Index& i) {
      return select(isDone(i), head(i), -copySign(math::hypot(head(i), below(i)), head(i)));
    });
    update(scales, [&](const Index& i) {
      const Expr scale = select(isDone(i), 0, 1 - head(i) / diagonal({i[0]}));
      return select(condition(equal(i[1], j)), scale, scales(i));
    });
    const Tensor vectors = builder.compute(a.shape, [&](const Index& i) {
      const Expr own = select(condition(equal(i[1], j)), diagonal({i[0]}),
                              select(isDone(i), 0, a(i) / (head(i) - diagonal({i[0]}))));
      return select(condition(both(equal(i[2], j), lessEqual(j, i[1]))), own, a(i));
    });
    const Tensor reflected = Reflections{vectors, scales}.reflect(j, a);
    update(a, [&](const Index& i) {
      return select(condition(less(j, i[2])), reflected(i), vectors(i));
    });
  });
  return {a, scales};
}

/// From the call's first two arguments.
Reflections givenReflections(const Call& call) {
  const Tensor vectors = stackOf(call.self());
  const Tensor scales = convert(call.tensor(call.parameters().at(1).name), DType::F64);
  return {vectors, reshape(scales, {vectors.size(0), scales.size(-1)})};
}

}  // namespace

void addHouseholderOperators(OperatorTable& ops) {
  ops.add("geqrf (self)", [](const Call& c) {
    const Reflections found = factorize(stackOf(c.self()));
    return resultsOf(c, {found.vectors, found.scales});
  });
  ops.add("linalg_qr (A, mode='reduced')", [](const Call& c) {
    const Reflections found = factorize(stackOf(c.self()));
    const Sym side = c.text("mode") == "complete" ? found.vectors.size(1) : found.scales.size(1);
    return resultsOf(
        c, {found.columns(c.text("mode") == "r" ? 0 : side), upperPart(found.vectors, side)});
  });
  ops.add({"linalg_householder_product (input, tau)", "orgqr (self, input2)"}, [](const Call& c) {
    return resultsOf(c, {givenReflections(c).columns(c.self().size(-1))});
  });
  ops.add("ormqr (self, input2, input3, left=True, transpose=False)", [](const Call& c) {
    const bool left = c.flag("left");
    const auto turned = [&](const Tensor& x) { return left ? x : transposed(x); };
    const Tensor x = turned(stackOf(c.tensor("input3"), batchOf({c.self()})));
    return resultsOf(c, {turned(givenReflections(c).times(x, c.flag("transpose") == left))});
  });
}

}  // namespace aotc::lowering::linalg
