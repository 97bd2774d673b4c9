// Householder's reflections, stored as LAPACK stores them.
#pragma once

#include "lowering/ops/linalg/steps.h"

namespace aotc::lowering::linalg {

/// For each matrix, 1 - scale v vᵀ, which takes some vector to `image` times the first axis.
struct Reflection {
  Tensor vector;  ///< [count, length]. Its first element is 1.
  Tensor scale;
  Tensor image;
};

/// Of the vectors that `element` gives, which have at least one. It lies as `like` does.
Reflection reflectionOf(const Workspace& like, const Sym& length, const ElementFn& element);

/// Reflection j is 1 - scales[j] v vᵀ, where v is 1 at j and column j of `vectors` below that.
struct Reflections {
  Tensor vectors;
  Tensor scales;  ///< [count, reflections].

  /// Their product, or its transpose, times `x`.
  Tensor times(const Tensor& x, bool transposes) const;
  /// The first columns of their product: none, or at least one for each reflection.
  Tensor columns(const Sym& count) const;
};

/// The QR factorization. R is left on and above the diagonal of the vectors.
Reflections triangularize(const Tensor& stack);

}  // namespace aotc::lowering::linalg
