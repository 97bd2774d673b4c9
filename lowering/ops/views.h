// Views, for lowerings to compose. Dimensions may count from the end.
#pragma once

#include <vector>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// `shape` may hold one -1.
Tensor reshape(const Tensor& x, Shape shape);
/// All the elements as a vector.
inline Tensor flattened(const Tensor& x) { return reshape(x, {x.numel()}); }
Tensor permute(const Tensor& x, const std::vector<int64_t>& dims);
Tensor transpose(const Tensor& x, int64_t first, int64_t second);
/// Moves some dimensions, and keeps the others in order.
Tensor moveDims(const Tensor& x, const std::vector<int64_t>& from, const std::vector<int64_t>& to);
inline Tensor moveDim(const Tensor& x, int64_t from, int64_t to) {
  return moveDims(x, {from}, {to});
}
/// A size of -1 keeps that dimension.
Tensor expand(const Tensor& x, Shape shape);
Tensor unsqueeze(const Tensor& x, int64_t dim);
/// `length` elements, `step` apart, which the caller knows to be in range.
Tensor narrow(const Tensor& x, int64_t dim, const Sym& start, const Sym& length,
              const Sym& step = 1);
/// As Python's `x[start:end:step]`.
Tensor slice(const Tensor& x, int64_t dim, const Sym& start, const Sym& end, const Sym& step);
/// As Python's `x[position]`.
Tensor selectAt(const Tensor& x, int64_t dim, const Sym& position);
Tensor diagonal(const Tensor& x, int64_t offset, int64_t first, int64_t second);
/// Adds dimensions of size 1 as `torch.atleast_1d`, `atleast_2d` and `atleast_3d` do.
Tensor atLeast(const Tensor& x, int rank);
/// Each vector spread along its own dimension of a grid.
Tensors meshgrid(Tensors vectors);

/// Whether eager held `x`, an operator's argument, in this memory format.
bool hasMemoryFormat(const Tensor& x, std::string_view format);
/// A copy of the bytes as another dtype. A change of width changes the last dimension.
Tensor reinterpret(const Tensor& x, DType dtype);
/// A tensor with the same elements and no aliases.
Tensor clone(const Tensor& x);

}  // namespace aotc::lowering
