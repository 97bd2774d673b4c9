// Gaussian elimination with partial pivoting: determinants, inverses and linear systems.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "lowering/ops/index.h"
#include "lowering/ops/linalg/stack.h"
#include "lowering/ops/sorting.h"

namespace aotc::lowering::linalg {
namespace {

constexpr const char* kSingular = "the matrix is singular: its pivot number {0} is zero";

struct Factors {
  /// L below the diagonal, without its ones, and U.
  Tensor packed;
  /// [count, steps]: the row, counted from 1, that each step swapped with its own.
  Tensor pivots;

  Tensor failures() const {
    return firstFailure(packed, [](const Expr& pivot) { return eq(pivot, 0); });
  }
};

/// `row`, after rows `j` and `other` have changed places.
Expr swapped(const Sym& row, const Sym& j, const Expr& other) {
  return select(condition(equal(row, j)), other,
                select(eq(indexValue(row), other), indexValue(j), indexValue(row)));
}

Factors factorize(const Tensor& stack) {
  Builder& builder = *stack.builder;
  const Sym count = stack.size(0);
  const Sym rows = stack.size(1);
  const Sym steps = min(rows, stack.size(2));
  const Tensor a = clone(stack);
  const Tensor pivots =
      builder.compute({count, steps}, [](const Index&) { return ir::indexValue(0); });
  forEach(builder, steps, [&](const Sym& j) {
    const Tensor chosen = builder.compute({count}, [&](const Index& i) {
      const auto size = [&](const Index& k) {
        const Expr element = abs(a({i[0], k[0], j}));
        return select(condition(less(k[0], j)), -1, select(isNan(element), HUGE_VAL, element));
      };
      const Expr greatest = reduce(Op::Max, {rows}, size);
      return reduce(Op::Min, {rows}, [&](const Index& k) {
        return select(eq(size(k), greatest), indexValue(k[0]), indexValue(rows - 1));
      });
    });
    const Tensor b = builder.compute(a.shape, [&](const Index& i) {
      return elementAt(a, i, 1, swapped(i[1], j, chosen({i[0]})));
    });
    update(a, [&](const Index& i) {
      const Expr pivot = b({i[0], j, j});
      const Expr factor = b({i[0], i[1], j}) / select(eq(pivot, 0), 1, pivot);
      const Expr reduced =
          select(condition(equal(i[2], j)), factor, b(i) - factor * b({i[0], j, i[2]}));
      return select(condition(both(less(j, i[1]), lessEqual(j, i[2]))), reduced, b(i));
    });
    update(pivots, [&](const Index& i) {
      return select(condition(equal(i[1], j)), chosen({i[0]}) + 1, pivots(i));
    });
  });
  return {a, pivots};
}

/// [count, rows]: the original row that each row of the factors stands for.
Tensor rowOrder(const Tensor& pivots, const Sym& rows) {
  Builder& builder = *pivots.builder;
  Tensor order =
      builder.compute({pivots.size(0), rows}, [](const Index& i) { return indexValue(i[1]); });
  forEach(builder, pivots.size(1), [&](const Sym& j) {
    update(order, [&](const Index& i) {
      return along(order, i, 1, swapped(i[1], j, pivots({i[0], j}) - 1));
    });
  });
  return order;
}

Tensor rowsAt(const Tensor& stack, const Tensor& order) {
  stack.builder->require(equal(stack.size(1), order.size(1)), "sizes {0} and {1} must match",
                         stack.size(1), order.size(1));
  return stack.builder->compute(
      stack.shape, [&](const Index& i) { return elementAt(stack, i, 1, order({i[0], i[1]})); });
}

/// The x for which a x = b, or x a = b unless `left`. With `adjoint`, a is transposed first.
Tensor solve(const Factors& a, const Tensor& b, bool left = true, bool adjoint = false) {
  if (!left) return transposed(solve(a, transposed(b), true, !adjoint));
  const Tensor order = rowOrder(a.pivots, a.packed.size(1));
  if (!adjoint) {
    return solveTriangular(a.packed, solveTriangular(a.packed, rowsAt(b, order), false, true),
                           true);
  }
  const Tensor flipped = transposed(a.packed);
  return rowsAt(solveTriangular(flipped, solveTriangular(flipped, b, false), true, true),
                argsort(order));
}

/// Factors that the caller holds, broadcast to `batch`.
Factors givenFactors(const Tensor& packed, const Tensor& pivots, const Shape& batch) {
  const Tensor all = expand(convert(pivots, DType::I64), concat(batch, {pivots.size(-1)}));
  return {stackOf(packed, batch), reshape(all, {product(batch), pivots.size(-1)})};
}

/// P, L and U.
Tensors unpack(const Factors& factors) {
  const Tensor& a = factors.packed;
  const Sym rows = a.size(1);
  const Sym steps = min(rows, a.size(2));
  const Tensor order = rowOrder(factors.pivots, rows);
  const Tensor p = a.builder->compute({a.size(0), rows, rows}, [&](const Index& i) {
    return eq(order({i[0], i[2]}), indexValue(i[1]));
  });
  const Tensor l = a.builder->compute(with(a.shape, 2, steps), [&](const Index& i) {
    return select(condition(less(i[2], i[1])), a(i),
                  cast(condition(equal(i[1], i[2])), DType::F64));
  });
  return {p, l, upperPart(a, steps)};
}

Factors factorsOf(const Call& call) {
  if (!call.flag("pivot")) throw Unsupported("it always pivots on the CPU");
  return factorize(stackOf(call.self()));
}

/// Whether the call fails for a singular matrix. Those that may not are the "_ex" operators.
bool checksErrors(const Call& call) {
  return !call.has("check_errors") || call.flag("check_errors");
}

/// For each matrix, `term` of the pivots combined, with a pivot negated wherever rows were swapped.
Tensor overPivots(const Factors& factors, Op combine,
                  const std::function<Expr(const Expr&)>& term) {
  const Tensor& a = factors.packed;
  return a.builder->compute({a.size(0)}, [&](const Index& i) {
    return reduce(combine, {a.size(1)}, [&](const Index& k) {
      const Expr pivot = a({i[0], k[0], k[0]});
      return term(select(eq(factors.pivots({i[0], k[0]}), indexValue(k[0] + 1)), pivot, -pivot));
    });
  });
}

/// The determinant's sign, and the logarithm of its size.
Tensors logDeterminant(const Call& call) {
  const Factors factors = factorize(squareStackOf(call.self()));
  return {
      overPivots(factors, Op::Mul,
                 [](const Expr& x) { return cast(x > 0, DType::F64) - cast(x < 0, DType::F64); }),
      overPivots(factors, Op::Add, [](const Expr& x) { return log(abs(x)); })};
}

Tensors solveSystem(const Call& call) {
  const Tensor a = call.tensor("A");
  Tensor b = call.tensor("B");
  // The result has the rank of b, or the greater rank of a, unless b holds vectors.
  const bool hasVectors = b.rank() == 1 || call.traced().shape.size() < a.shape.size();
  if (hasVectors) b = unsqueeze(b, -1);
  const Shape batch = batchOf({a, b});
  const Factors own = factorize(squareStackOf(a));
  if (checksErrors(call)) requireSuccess(own.failures(), kSingular);
  const Factors factors = givenFactors(reshape(own.packed, a.shape),
                                       reshape(own.pivots, without(a.shape, a.rank() - 1)), batch);
  const Tensor x = solve(factors, stackOf(b, batch), call.flag("left"));
  if (call.node().results.size() == 4)
    return resultsOf(call, {x, own.packed, own.pivots, own.failures()});
  return resultsOf(call, {x, own.failures()});
}

Tensors solveTensors(const Call& call) {
  Tensor a = call.self();
  const Tensor b = call.tensor("other");
  if (call.has("dims")) {
    const std::vector<int64_t> from = call.integers("dims");
    std::vector<int64_t> to(from.size());
    std::iota(to.begin(), to.end(), -std::ssize(to));
    a = moveDims(a, from, to);
  }
  const Factors factors = factorize(stackOf(reshape(a, {b.numel(), b.numel()})));
  requireSuccess(factors.failures(), kSingular);
  return resultsOf(call, {solve(factors, stackOf(reshape(b, {b.numel(), 1})))});
}

void addFactors(OperatorTable& ops) {
  ops.add({"linalg_lu_factor (A, pivot=True)",
           "linalg_lu_factor_ex (A, pivot=True, check_errors=False)"},
          [](const Call& c) {
            const Factors factors = factorsOf(c);
            if (checksErrors(c)) requireSuccess(factors.failures(), kSingular);
            return resultsOf(c, {factors.packed, factors.pivots, factors.failures()});
          });
  // Despite its parameter, eager does not check here.
  ops.add("_lu_with_info (self, pivot=True, check_errors=True)", [](const Call& c) {
    const Factors factors = factorsOf(c);
    return resultsOf(c, {factors.packed, factors.pivots, factors.failures()});
  });
  ops.add("linalg_lu (A, pivot=True)",
          [](const Call& c) { return resultsOf(c, unpack(factorsOf(c))); });
  ops.add("lu_unpack (LU_data, LU_pivots, unpack_data=True, unpack_pivots=True)",
          [](const Call& c) {
            return resultsOf(
                c, unpack(givenFactors(c.self(), c.tensor("LU_pivots"), batchOf({c.self()}))));
          });
  ops.add("linalg_lu_solve (LU, pivots, B, left=True, adjoint=False)", [](const Call& c) {
    const Shape batch = batchOf({c.self(), c.tensor("B")});
    return resultsOf(c, {solve(givenFactors(c.self(), c.tensor("pivots"), batch),
                               stackOf(c.tensor("B"), batch), c.flag("left"), c.flag("adjoint"))});
  });
  ops.add("lu_solve (self, LU_data, LU_pivots)", [](const Call& c) {
    const Shape batch = batchOf({c.self(), c.tensor("LU_data")});
    return resultsOf(c, {solve(givenFactors(c.tensor("LU_data"), c.tensor("LU_pivots"), batch),
                               stackOf(c.self(), batch))});
  });
}

}  // namespace

Inverse invert(const Tensor& stack) {
  const Factors factors = factorize(stack);
  return {solve(factors, identity(*stack.builder, stack.shape)), factors.failures()};
}

void addEliminationOperators(OperatorTable& ops) {
  addFactors(ops);
  ops.add({"det (self)", "linalg_det _linalg_det (A)"}, [](const Call& c) {
    const Factors factors = factorize(squareStackOf(c.self()));
    const Tensor determinant = overPivots(factors, Op::Mul, [](const Expr& x) { return x; });
    return resultsOf(c, {determinant, factors.packed, factors.pivots});
  });
  ops.add({"slogdet (self)", "linalg_slogdet (A)"},
          [](const Call& c) { return resultsOf(c, logDeterminant(c)); });
  ops.add("logdet (self)", [](const Call& c) {
    return resultsOf(
        c, {map(logDeterminant(c), [](const Scalars& e) { return select(e[0] < 0, NAN, e[1]); })});
  });
  ops.add({"inverse (self)", "linalg_inv (A)", "linalg_inv_ex (A, check_errors=False)",
           "linalg_tensorinv (self, ind=2)"},
          [](const Call& c) {
            Tensor x = c.self();
            if (c.has("ind")) {
              const Sym side =
                  product(sliceOf(x.shape, 0, std::clamp<int64_t>(c.integer("ind"), 0, x.rank())));
              x = reshape(x, {side, side});
            }
            const Inverse found = invert(squareStackOf(x));
            if (checksErrors(c)) requireSuccess(found.failures, kSingular);
            return resultsOf(c, {found.matrices, found.failures});
          });
  ops.add({"linalg_solve (A, B, left=True)",
           "linalg_solve_ex _linalg_solve_ex (A, B, left=True, check_errors=False)"},
          solveSystem);
  ops.add("linalg_tensorsolve (self, other, dims=None)", solveTensors);
  ops.add("_linalg_check_errors (info, api_name, is_matrix)", [](const Call& c) {
    requireSuccess(convert(c.self(), DType::I64),
                   c.text("api_name") + " failed at diagonal element {0} of a matrix");
    return Results{};
  });
}

}  // namespace aotc::lowering::linalg
