// Triangular systems. They read one triangle of `a`, and if `unit` not the diagonal.
#pragma once

#include "lowering/ops/linalg/steps.h"

namespace aotc::lowering::linalg {

/// The x for which a x = b.
Tensor solveTriangular(const Tensor& a, const Tensor& b, bool upper, bool unit = false);
/// The same, a row at a time, for a `b` that lies so. The sizes are known to match.
Tensor substitute(const Tensor& a, const Tensor& b, Layout layout, bool upper, bool unit);

}  // namespace aotc::lowering::linalg
