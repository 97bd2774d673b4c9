// Random numbers, for lowerings to compose.
#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// A sequence of random numbers, each a function of the call's seed and of its place in a shape.
/// Every one that is made is independent of the others, and of itself in other iterations of a
/// loop.
class RandomStream {
 public:
  RandomStream(Builder& builder, Shape shape);

  /// 64 random bits, as a u64.
  Expr bits(const Index& index) const;
  /// In [0, 1), even after rounding to `dtype`. It is of the widened dtype.
  Expr uniform(const Index& index, DType dtype) const;
  /// In (0, 1), as an f64.
  Expr open(const Index& index) const;
  /// Of mean 0 and variance 1, in the widened dtype.
  Expr normal(const Index& index, DType dtype) const;

 private:
  Shape shape_;
  Tensor key_;
};

/// As `torch.dropout` in training.
Tensor droppedOut(const Tensor& x, double p);

}  // namespace aotc::lowering
