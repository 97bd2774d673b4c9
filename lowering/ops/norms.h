// Normalizations, for lowerings to compose.
#pragma once

#include <optional>

#include "lowering/ops/reductions.h"

namespace aotc::lowering {

enum class Softmax : uint8_t {
  Plain,
  Log,
  Safe,  ///< Gives zeros where every element is minus infinity.
};

/// The result has the dtype of `x`.
Tensor softmax(const Tensor& x, int64_t dim, Softmax kind);

/// Every dimension of `x` but one.
Axes allBut(const Tensor& x, int64_t dim);

/// A tensor brought to mean 0 and variance 1. All four are widened, and have its rank.
struct Standardized {
  Tensor result;
  Tensor mean;
  Tensor variance;
  Tensor inverseDeviation;
};
Standardized standardize(const Tensor& x, const Axes& axes, const Expr& eps);
Tensor inverseDeviation(const Tensor& variance, const Expr& eps);

/// `x` times the call's weight plus its bias, where it has them, in the dtype of its first
/// argument. They apply to the channels of `x`, or else to its last dimensions.
Tensor affine(const Call& call, const Tensor& x, bool byChannel);

/// `x` in the dtype and the shape that export recorded for one of the call's results.
Tensor asTraced(const Call& call, const Tensor& x, size_t result);
/// Zeros, for a result that only a backward pass would read.
Tensor unusedResult(const Call& call, size_t result);
/// Those gradients that the call's `output_mask` asks for.
Results wanted(const Call& call, const Tensors& gradients);

}  // namespace aotc::lowering
