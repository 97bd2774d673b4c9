// The eigenvalues and eigenvectors of symmetric matrices.
#pragma once

#include <functional>

#include "lowering/ops/builder.h"

namespace aotc::lowering::linalg {

/// In no particular order.
struct Eigenpairs {
  Tensor values;  ///< [count, size].
  /// Emits the rest of the work for them, and gives orthonormal rows.
  std::function<Tensor()> vectors;
};

/// Both triangles are read. Fails the call for an element that is not finite.
Eigenpairs diagonalize(const Tensor& symmetric);

/// Whether, for a stack with so many rows, that takes less time than Jacobi's method alone.
bool gainsFromDividing(const Tensor& stack);

}  // namespace aotc::lowering::linalg
