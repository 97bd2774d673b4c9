// Discrete Fourier transforms of any length, for lowerings to compose.
#pragma once

#include "lowering/ops/builder.h"
#include "lowering/ops/fft/butterfly.h"

namespace aotc::lowering::fft {

enum class Kind : uint8_t {
  ComplexToComplex,
  /// Gives the first `length / 2 + 1` numbers, from which the others follow by symmetry.
  RealToComplex,
  /// Takes those.
  ComplexToReal,
};

/// A transform along one dimension.
struct Transform {
  Kind kind = Kind::ComplexToComplex;
  Direction direction = Direction::Forward;
  int axis = 0;
  /// At least 1. The input is cut, or padded with zeros, to fit.
  Sym length;
  /// An f64 that multiplies the result.
  Expr scale;
  /// Whether the result would best have the axis innermost in memory.
  bool storesAlongAxis = false;
};

/// `x` is f32 or f64, and is quickest if it lies in row-major order. Where it or the result is
/// complex, it is a tensor of pairs.
Tensor transform(const Tensor& x, const Transform& how);

}  // namespace aotc::lowering::fft
