// What the factorizations share. They work on stacks of f64 matrices, [count, rows, columns].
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

Tensor zeros(Builder& builder, const Shape& shape, DType dtype = DType::F64);
Tensor identity(Builder& builder, const Shape& shape);
inline Tensor transposed(const Tensor& stack) { return transpose(stack, 1, 2); }
/// The elements on and above the diagonal of the first `rows` rows, and zeros.
Tensor upperPart(const Tensor& stack, const Sym& rows);

/// The symmetric matrices that one triangle stands for.
Tensor mirrored(const Tensor& stack, bool upper);
/// The rows at the positions in `order`, [count, rows], which are in range.
Tensor rowsAt(const Tensor& stack, const Tensor& order);
/// Combines `element` over each matrix, into [count, 1, 1].
Tensor overMatrices(const Tensor& stack, Op combine, const ElementFn& element);
/// The first position below `count` at which `size`, which is never NaN, is greatest.
Expr positionOfGreatest(const Sym& count, const std::function<Expr(const Sym&)>& size);

/// For each matrix, the position from 1 of the first diagonal element that `fails`, or 0.
Tensor firstFailure(const Tensor& stack, const std::function<Expr(const Expr&)>& fails);
/// Fails the call unless those are all 0. The message may quote one as "{0}".
void requireSuccess(const Tensor& failures, std::string message);
/// Whether the call fails for a matrix that it cannot factorize. The "_ex" operators may not.
bool checksErrors(const Call& call);

struct Inverse {
  Tensor matrices;
  Tensor failures;  ///< Not 0 for a singular matrix.
};
Inverse invert(const Tensor& stack);
/// [count, min(rows, columns)], the greatest first, as accurately as a result of `dtype` needs.
Tensor singularValues(const Tensor& stack, DType dtype);

/// A part of `addEliminationOperators`.
void addIndefiniteOperators(OperatorTable& ops);

}  // namespace aotc::lowering::linalg
