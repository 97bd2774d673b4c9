// Triangular systems, and Cholesky's factorization.
#include "lowering/ops/linalg/stack.h"

namespace aotc::lowering::linalg {
namespace {

Tensors cholesky(const Call& call) {
  const bool upper = call.flag("upper");
  const Tensor given = squareStackOf(call.self());
  // Only the upper triangle is read. A pivot that has no root stays, and ends that matrix's steps.
  const Tensor a = clone(upper ? given : transposed(given));
  forEach(call.builder(), a.size(1), [&](const Sym& j) {
    update(a, [&](const Index& i) {
      const Expr pivot = a({i[0], j, j});
      const Expr next = select(condition(equal(i[1], j)), a(i) / sqrt(pivot),
                               a(i) - a({i[0], j, i[1]}) / pivot * a({i[0], j, i[2]}));
      return select(condition(lessEqual(j, i[1])) & (pivot > 0), next, a(i));
    });
  });
  const Tensor failures = firstFailure(a, [](const Expr& pivot) { return ~(pivot > 0); });
  if (!call.has("check_errors") || call.flag("check_errors")) {
    requireSuccess(failures,
                   "the matrix is not positive-definite, from its leading minor of order {0}");
  }
  const Tensor factor = upperPart(a, a.size(1));
  return resultsOf(call, {upper ? factor : transposed(factor), failures});
}

Tensor solveCholesky(const Tensor& factor, const Tensor& b, bool upper) {
  const Tensor u = upper ? factor : transposed(factor);
  return solveTriangular(u, solveTriangular(transposed(u), b, false), true);
}

}  // namespace

void addTriangularOperators(OperatorTable& ops) {
  ops.add("linalg_solve_triangular (self, B, upper, left=True, unitriangular=False)",
          [](const Call& c) {
            const Shape batch = batchOf({c.self(), c.tensor("B")});
            const bool left = c.flag("left");
            const auto turned = [&](const Tensor& x) { return left ? x : transposed(x); };
            return resultsOf(
                c, {turned(solveTriangular(turned(stackOf(c.self(), batch)),
                                           turned(stackOf(c.tensor("B"), batch)),
                                           c.flag("upper") == left, c.flag("unitriangular")))});
          });
  ops.add("triangular_solve (self, A, upper=True, transpose=False, unitriangular=False)",
          [](const Call& c) {
            const Shape batch = batchOf({c.self(), c.tensor("A")});
            const Tensor a = stackOf(c.tensor("A"), batch);
            const bool flips = c.flag("transpose");
            return resultsOf(c,
                             {solveTriangular(flips ? transposed(a) : a, stackOf(c.self(), batch),
                                              c.flag("upper") != flips, c.flag("unitriangular")),
                              a});
          });
  ops.add({"linalg_cholesky (self, upper=False)",
           "linalg_cholesky_ex (self, upper=False, check_errors=False)"},
          cholesky);
  ops.add("cholesky_solve (self, input2, upper=False)", [](const Call& c) {
    const Shape batch = batchOf({c.self(), c.tensor("input2")});
    return resultsOf(c, {solveCholesky(stackOf(c.tensor("input2"), batch), stackOf(c.self(), batch),
                                       c.flag("upper"))});
  });
  ops.add("cholesky_inverse (self, upper=False)", [](const Call& c) {
    const Tensor factor = squareStackOf(c.self());
    requireSuccess(firstFailure(factor, [](const Expr& x) { return eq(x, 0); }),
                   "the factor is singular: its diagonal element number {0} is zero");
    return resultsOf(c,
                     {solveCholesky(factor, identity(c.builder(), factor.shape), c.flag("upper"))});
  });
}

}  // namespace aotc::lowering::linalg
