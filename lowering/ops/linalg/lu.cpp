// Gaussian elimination with partial pivoting: determinants, inverses and linear systems.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "lowering/ops/linalg/stack.h"
#include "lowering/ops/linalg/triangular.h"
#include "lowering/ops/sorting.h"

namespace aotc::lowering::linalg {
namespace {

constexpr const char* kSingular = "the matrix is singular: its pivot number {0} is zero";
/// From this size on, f64 would take longer than eager does. So an f32 matrix is factorized in f32,
/// as it is there, and only what follows is in f64.
constexpr int64_t kFewestNarrowSteps = 256;

struct Factors {
  /// L below the diagonal, without its ones, and U.
  Tensor packed;
  /// [count, steps]: the row, counted from 1, that each step swapped with its own.
  Tensor pivots;

  Tensor failures() const {
    return firstFailure(packed, [](const Expr& pivot) { return eq(pivot, 0); });
  }
};

/// The row, from `j` on, that has the next pivot. `column` gets the matrix and the row.
Tensor choosePivot(const Workspace& a, const Workspace& pivots, const Sym& j,
                   const ElementFn& column) {
  Tensor chosen = a.temporary({}, [&](const Index& i) {
    return indexValue(j) + positionOfGreatest(a.size(1) - j, [&](const Sym& k) {
             const Expr element = column({i[0], j + k});
             return select(isNan(element), HUGE_VAL, abs(element));
           });
  });
  pivots.set({j}, {1}, [&](const Index& i) { return chosen({i[0]}) + 1; });
  return chosen;
}

/// An element of L. A column of zeros stays so.
Expr multiplier(const Expr& element, const Expr& pivot) {
  return element / select(eq(pivot, 0), 1, pivot);
}

/// Each lane swaps other rows, which takes a pass over them all. So that pass eliminates too.
void eliminateAcross(const Workspace& a, const Workspace& pivots, const Sym& j) {
  const Sym rows = a.size(1);
  const Sym columns = a.size(2);
  const Tensor chosen =
      choosePivot(a, pivots, j, [&](const Index& i) { return a({i[0], i[1], j}); });
  const Tensor top = a.temporary({columns}, [&](const Index& i) { return a({i[0], j, i[1]}); });
  const Tensor pivotRow = a.temporary(
      {columns}, [&](const Index& i) { return elementAt(a, {i[0], 0, i[1]}, 1, chosen({i[0]})); });
  const auto swapped = [&](const Index& i) {
    return select(eq(indexValue(i[1]), chosen({i[0]})), top({i[0], i[2]}), a(i));
  };
  const Tensor factors = a.temporary({rows - j}, [&](const Index& i) {
    return multiplier(swapped({i[0], j + i[1], j}), pivotRow({i[0], j}));
  });
  a.set({j, 0}, {rows - j, columns}, [&](const Index& i) {
    const Expr above = pivotRow({i[0], i[2]});
    const Expr factor = factors({i[0], i[1] - j});
    const Expr below = select(condition(less(j, i[2])), swapped(i) - factor * above,
                              select(condition(equal(i[2], j)), factor, swapped(i)));
    return select(condition(equal(i[1], j)), above, below);
  });
}

/// In Crout's order: column j, and then row j, catches up on all the earlier steps. So each element
/// is written once.
void eliminateLazily(const Workspace& a, const Workspace& pivots, const Sym& j) {
  const Sym rows = a.size(1);
  const auto caughtUp = [&](const Index& i, const ElementFn& ofL) {
    return a(i) - reduce(Op::Add, {j}, [&](const Index& k) {
             return ofL(with(i, 2, k[0])) * a(with(i, 1, k[0]));
           });
  };
  // Whole vectors gain more than the rows above the diagonal waste.
  const Tensor column =
      a.temporary({rows}, [&](const Index& i) { return caughtUp({i[0], i[1], j}, a); });
  const Tensor chosen = choosePivot(a, pivots, j, column);
  a.swapRows([&](const Sym&) { return indexValue(j); },
             [&](const Sym& matrix) { return chosen({matrix}); });
  a.set({j, j}, {rows - j, 1}, [&](const Index& i) {
    const Expr pivot = elementAt(column, {i[0], 0}, 1, chosen({i[0]}));
    const Expr swapped =
        select(eq(indexValue(i[1]), chosen({i[0]})), column({i[0], j}), column({i[0], i[1]}));
    return select(condition(equal(i[1], j)), pivot, multiplier(swapped, pivot));
  });
  const Tensor left = a.temporary({a.size(2)}, [&](const Index& i) { return a({i[0], j, i[1]}); });
  a.update({j, j + 1}, {1, a.size(2) - j - 1}, [&](const Index& i) {
    return caughtUp(i, [&](const Index& k) { return left({k[0], k[2]}); });
  });
}

Factors factorizeColumns(const Tensor& stack, const Sym& steps, Layout layout) {
  const Workspace a(stack, layout);
  const Workspace pivots(zeros(*a.builder, {a.size(0), steps}, DType::I64), layout);
  const auto eliminate = layout == Layout::AcrossMatrices ? eliminateAcross : eliminateLazily;
  forEach(*a.builder, steps, [&](const Sym& j) { eliminate(a, pivots, j); });
  return {a, pivots};
}

/// [count, rows]: the original row that each row of the factors stands for.
Tensor rowOrder(const Tensor& pivots, const Sym& rows) {
  const Workspace order(*pivots.builder, {pivots.size(0), rows}, Layout::Rows,
                        [](const Index& i) { return indexValue(i[1]); });
  forEach(*pivots.builder, pivots.size(1), [&](const Sym& j) {
    order.swapRows([&](const Sym&) { return indexValue(j); },
                   [&](const Sym& matrix) { return pivots({matrix, j}) - 1; });
  });
  return order;
}

/// Rows that lie a large power of two apart would share a few of a cache's sets.
Sym paddedRow(const Sym& columns) { return columns + equal(mod(columns, 64), 0) * 16; }

/// As `minusProduct`, for a depth of whole blocks. In f32 it sums that in pieces, since one long
/// sum would lose more digits than eager's updates do.
Tensor minusLongProduct(const Tensor& c, const Tensor& a, const Tensor& b) {
  if (c.dtype == DType::F64) return minusProduct(c, a, b);
  constexpr int kPieces = 4;
  Builder& builder = *c.builder;
  const Sym piece = floorDiv(a.size(2), kPieces);
  const Tensor sums = multiplyBlocks(
      builder.view(a, {a.size(0), kPieces, a.size(1), piece},
                   [&](const Index& i) { return Index{i[0], i[2], i[1] * piece + i[3]}; }),
      builder.view(b, {b.size(0), kPieces, piece, b.size(2)},
                   [&](const Index& i) { return Index{i[0], i[1] * piece + i[2], i[3]}; }));
  return builder.compute(c.shape, [&](const Index& i) {
    Expr total = sums(inserted(i, 1, 0));
    for (int k = 1; k < kPieces; ++k) total = total + sums(inserted(i, 1, k));
    return c(i) - total;
  });
}

/// Blocks are in Crout's order too. So each element of the stack is read just once, and its row can
/// be looked up then, where it would have been moved.
Factors factorizeBlocks(const Tensor& stack, const Sym& steps, int64_t block) {
  Builder& builder = *stack.builder;
  const Sym columns = stack.size(2);
  const Workspace a(zeros(builder, with(stack.shape, 2, paddedRow(columns)), stack.dtype),
                    Layout::Rows);
  const Workspace sources(builder, sliceOf(stack.shape, 0, 2), Layout::Rows,
                          [](const Index& i) { return indexValue(i[1]); });
  const Workspace pivots(zeros(builder, {a.size(0), steps}, DType::I64), Layout::Rows);
  forEachBlock(builder, steps, block, false, [&](const Sym& first, const Sym& size) {
    const auto caughtUp = [&](const Index& start, const Shape& sizes) {
      const Tensor given = builder.compute(concat({a.size(0)}, sizes), [&](const Index& i) {
        return elementAt(stack, with(i, 2, start[1] + i[2]), 1, sources({i[0], start[0] + i[1]}));
      });
      return minusLongProduct(given, window(a, {start[0], 0}, {sizes[0], first}),
                              window(a, {0, start[1]}, {first, sizes[1]}));
    };
    const Sym height = a.size(1) - first;
    const Factors panel =
        factorizeColumns(caughtUp({first, first}, {height, size}), size, Layout::Columns);
    const Tensor& swaps = panel.pivots;
    pivots.place({first}, map({swaps}, [&](const Scalars& e) { return e[0] + indexValue(first); }));

    // No rows move but the block's own, and those that it has taken its pivots from.
    const Tensor order = rowOrder(swaps, height);
    const auto moved = [&](const Index& i) {
      return select(condition(less(i[1], size)), indexValue(i[1]),
                    swaps({i[0], max(i[1] - size, 0)}) - 1);
    };
    const auto from = [&](const Index& i) {
      return elementAt(order, i, 1, moved(i)) + indexValue(first);
    };
    const auto to = [&](const Index& i) { return moved(i) + indexValue(first); };
    sources.moveRows(size * 2, from, to);
    a.moveRows(size * 2, from, to, first);
    a.place({first, first}, panel.packed);

    const Index right = {first, first + size};
    a.place(right,
            substitute(window(panel.packed, {0, 0}, {size, size}),
                       caughtUp(right, {size, columns - right[1]}), Layout::Rows, false, true));
  });
  return {window(a, {0, 0}, without(stack.shape, 0)), pivots};
}

/// `dtype` is that of the operator's own operand.
Factors factorize(const Tensor& stack, DType dtype) {
  const Sym steps = min(stack.size(1), stack.size(2));
  const std::optional<int64_t> block = blockFor(stack, steps);
  if (!block) return factorizeColumns(stack, steps, layoutFor(stack, Layout::Columns));
  const bool staysNarrow = dtype == DType::F32 && steps.hint() >= kFewestNarrowSteps;
  const Factors found = factorizeBlocks(staysNarrow ? convert(stack, dtype) : stack, steps, *block);
  return {convert(found.packed, DType::F64), found.pivots};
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

Inverse inverseOf(const Factors& a) {
  return {solve(a, identity(*a.packed.builder, a.packed.shape)), a.failures()};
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
  return factorize(stackOf(call.self()), call.self().dtype);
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

/// The determinant's sign, the logarithm of its size, and the factors.
Tensors logDeterminant(const Call& call) {
  const Factors factors = factorize(squareStackOf(call.self()), call.self().dtype);
  return {
      overPivots(factors, Op::Mul,
                 [](const Expr& x) { return cast(x > 0, DType::F64) - cast(x < 0, DType::F64); }),
      overPivots(factors, Op::Add, [](const Expr& x) { return log(abs(x)); }), factors.packed,
      factors.pivots};
}

Tensors solveSystem(const Call& call) {
  const Tensor a = call.tensor("A");
  Tensor b = call.tensor("B");
  // The result has the rank of b, or the greater rank of a, unless b holds vectors.
  const bool hasVectors = b.rank() == 1 || call.traced().shape.size() < a.shape.size();
  if (hasVectors) b = unsqueeze(b, -1);
  const Shape batch = batchOf({a, b});
  const Factors own = factorize(squareStackOf(a), a.dtype);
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
  const Factors factors = factorize(stackOf(reshape(a, {b.numel(), b.numel()})), a.dtype);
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

Inverse invert(const Tensor& stack) { return inverseOf(factorize(stack, DType::F64)); }

void addEliminationOperators(OperatorTable& ops) {
  addFactors(ops);
  addIndefiniteOperators(ops);
  ops.add({"det (self)", "linalg_det _linalg_det (A)"}, [](const Call& c) {
    const Factors factors = factorize(squareStackOf(c.self()), c.self().dtype);
    const Tensor determinant = overPivots(factors, Op::Mul, [](const Expr& x) { return x; });
    return resultsOf(c, {determinant, factors.packed, factors.pivots});
  });
  ops.add({"slogdet (self)", "linalg_slogdet _linalg_slogdet (A)"},
          [](const Call& c) { return resultsOf(c, logDeterminant(c)); });
  ops.add("logdet (self)", [](const Call& c) {
    return resultsOf(c, {map(sliceOf(logDeterminant(c), 0, 2),
                             [](const Scalars& e) { return select(e[0] < 0, NAN, e[1]); })});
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
            const Inverse found = inverseOf(factorize(squareStackOf(x), x.dtype));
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
