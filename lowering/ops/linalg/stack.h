// What the factorizations share. They work on stacks of f64 matrices, [count, rows, columns], in
// loops that take one step for all the matrices at once.
#pragma once

#include <functional>
#include <string>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::linalg {

/// The dimensions before the last two, broadcast together.
Shape batchOf(const Tensors& operands);
/// `x`, broadcast to `batch`, as a stack.
Tensor stackOf(const Tensor& x, const Shape& batch);
inline Tensor stackOf(const Tensor& x) { return stackOf(x, batchOf({x})); }
/// As `stackOf`, for matrices that have to be square.
Tensor squareStackOf(const Tensor& x);
/// The call's results, in the shapes and dtypes that export recorded. An empty one was not asked
/// for.
Tensors resultsOf(const Call& call, Tensors results);

Tensor identity(Builder& builder, const Shape& shape);
inline Tensor transposed(const Tensor& stack) { return transpose(stack, 1, 2); }
/// The elements on and above the diagonal of the first `rows` rows, and zeros.
Tensor upperPart(const Tensor& stack, const Sym& rows);

/// Runs `step` with each number below `count`.
void forEach(Builder& builder, const Sym& count, const std::function<void(const Sym&)>& step);
/// Gives every element of `x` a new value, all from the old ones.
void update(const Tensor& x, const ElementFn& element);

/// The `x` for which a x = b. It reads one triangle of `a`, and if `unit` not the diagonal.
Tensor solveTriangular(const Tensor& a, const Tensor& b, bool upper, bool unit = false);
/// For each matrix, the position from 1 of the first diagonal element that `fails`, or 0.
Tensor firstFailure(const Tensor& stack, const std::function<Expr(const Expr&)>& fails);
/// Fails the call unless those are all 0. The message may quote one as "{0}".
void requireSuccess(const Tensor& failures, std::string message);

struct Inverse {
  Tensor matrices;
  Tensor failures;  ///< Not 0 for a singular matrix.
};
Inverse invert(const Tensor& stack);
/// [count, min(rows, columns)], the greatest first.
Tensor singularValues(const Tensor& stack);

}  // namespace aotc::lowering::linalg
