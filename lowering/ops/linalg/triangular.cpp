// Triangular systems, and Cholesky's factorization.
#include "lowering/ops/linalg/triangular.h"

#include "lowering/ops/linalg/stack.h"

namespace aotc::lowering::linalg {
namespace {

/// `blocks` are the sizes of each level, the outermost first.
Tensor solveInBlocks(const Tensor& a, const Tensor& b, const std::vector<int64_t>& blocks,
                     bool upper, bool unit) {
  if (blocks.empty()) return substitute(a, b, Layout::Rows, upper, unit);
  const Sym n = a.size(1);
  const Sym columns = b.size(2);
  const Workspace x(b, Layout::Rows);
  forEachBlock(*a.builder, n, blocks[0], upper, [&](const Sym& first, const Sym& size) {
    const Sym known = upper ? first + size : 0;
    const Sym depth = upper ? n - known : first;
    const Tensor rest = minusProduct(window(x, {first, 0}, {size, columns}),
                                     window(a, {first, known}, {size, depth}),
                                     window(x, {known, 0}, {depth, columns}));
    x.place({first, 0}, solveInBlocks(window(a, {first, first}, {size, size}), rest,
                                      sliceOf(blocks, 1, blocks.size()), upper, unit));
  });
  return x;
}

/// Turns the first rows of a symmetric matrix into those of U, where the matrix is Uᵀ U. What lies
/// below the diagonal does not matter. A pivot that has no root stays as it is.
void factorizeRows(const Workspace& a) {
  forEach(*a.builder, a.size(1), [&](const Sym& j) {
    // Along a row, whole vectors gain more than the few elements that they waste.
    const Sym from = a.layout() == Layout::AcrossMatrices ? j : 0;
    const Shape sizes = {1, a.size(2) - from};
    const Tensor row = a.temporary({sizes[1]}, [&](const Index& i) {
      return a({i[0], j, from + i[1]}) - reduce(Op::Add, {j}, [&](const Index& k) {
               return a({i[0], k[0], j}) * a({i[0], k[0], from + i[1]});
             });
    });
    const Tensor root = a.temporary({}, [&](const Index& i) {
      const Expr pivot = row({i[0], j - from});
      return select(pivot > 0, sqrt(pivot), pivot);
    });
    a.set({j, from}, sizes, [&](const Index& i) {
      const Expr own = root({i[0]});
      return select(condition(equal(i[2], j)), own, row({i[0], i[2] - from}) / own);
    });
  });
}

/// U on and above the diagonal, from the upper triangle of `stack`.
Tensor factorize(const Tensor& stack) {
  const Sym n = stack.size(1);
  const std::optional<int64_t> block = blockFor(stack, n);
  if (!block) {
    const Workspace a(stack, layoutFor(stack));
    factorizeRows(a);
    return a;
  }
  const Workspace u(zeros(*stack.builder, stack.shape), Layout::Rows);
  forEachBlock(*stack.builder, n, *block, false, [&](const Sym& first, const Sym& size) {
    const Workspace panel(minusProduct(window(stack, {first, first}, {size, n - first}),
                                       transposed(window(u, {0, first}, {first, size})),
                                       window(u, {0, first}, {first, n - first})),
                          Layout::Rows);
    factorizeRows(panel);
    u.place({first, first}, panel);
  });
  return u;
}

Tensors cholesky(const Call& call) {
  const bool upper = call.flag("upper");
  const Tensor given = squareStackOf(call.self());
  const Tensor a = factorize(upper ? given : transposed(given));
  const Tensor failures = firstFailure(a, [](const Expr& pivot) { return ~(pivot > 0); });
  if (checksErrors(call)) {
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

Tensor substitute(const Tensor& a, const Tensor& b, Layout layout, bool upper, bool unit) {
  const Workspace x(b, layout);
  const Sym n = a.size(1);
  forEach(*a.builder, n, [&](const Sym& step) {
    const Sym j = upper ? n - 1 - step : step;
    x.update({j, 0}, {1, x.size(2)}, [&](const Index& i) {
      const Expr rest = x(i) - reduce(Op::Add, {step}, [&](const Index& k) {
                          const Sym known = upper ? n - 1 - k[0] : k[0];
                          return a({i[0], j, known}) * x(with(i, 1, known));
                        });
      return unit ? rest : rest / a({i[0], j, j});
    });
  });
  return x;
}

Tensor solveTriangular(const Tensor& a, const Tensor& b, bool upper, bool unit) {
  const Sym n = a.size(1);
  a.builder->require(equal(a.size(2), n), "a matrix of {0} by {1} is not square", n, a.size(2));
  a.builder->require(equal(b.size(1), n), "sizes {0} and {1} must match", b.size(1), n);
  const Tensor sides = window(b, {0, 0}, {n, b.size(2)});
  const std::optional<int64_t> block = blockFor(sides, n);
  if (b.size(2) == 1 || !block) return substitute(a, sides, layoutFor(sides), upper, unit);
  // Each block packs all the rows before it again, so many blocks are taken four at a time.
  if (n.hint() > 8 * *block) return solveInBlocks(a, sides, {4 * *block, *block}, upper, unit);
  return solveInBlocks(a, sides, {*block}, upper, unit);
}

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
