// Jacobi's one-sided method.
#pragma once

#include <optional>

#include "lowering/ops/linalg/steps.h"

namespace aotc::lowering::linalg {

/// A stack as `scale` times `matrices`, whose greatest magnitude is about 1.
struct Scaled {
  Tensor matrices;
  Tensor scale;  ///< A power of two for each matrix, [count, 1, 1].
};

/// Fails the call for an element that is not finite.
Scaled scaleToOne(const Tensor& stack);

/// Turns pairs of rows until their first `width` elements, which are scaled, are orthogonal. It
/// may stop once no row has to move further than `slack` for that, which is [count, 1, 1]. Fails
/// the call if it does not converge.
void orthogonalizeRows(const Workspace& rows, const Sym& width,
                       const std::optional<Tensor>& slack = {});

/// [count, rows, 1].
Tensor lengthsOfRows(const Tensor& stack);

}  // namespace aotc::lowering::linalg
