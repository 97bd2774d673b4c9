// Finding the true elements of a mask, for lowerings to compose.
#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// The row-major positions of the first `count` nonzero elements of `mask`, and -1 after the last.
Tensor firstTrue(const Tensor& mask, const Sym& count);
/// All of them: a vector whose size is known only at run time.
Tensor allTrue(const Tensor& mask);
/// For each of those positions in `shape`, a row with its index.
Tensor coordinates(const Tensor& positions, const Shape& shape);

}  // namespace aotc::lowering
