// Recognizing floats that are made from codes. Whichever operators a model does that with, their
// element comes to `(code - zero) * scale`.
#pragma once

#include <optional>

#include "lowering/dataflow.h"

namespace aotc::lowering {

/// A step back through the graph: what a loop computes for the element that `x` loads.
std::optional<Expr> bodyAt(const Dataflow& flow, const Expr& x);

/// A tensor's element, in terms of a u8 or an i8. The zero and the scale are f32s.
struct Affine {
  Expr code;
  std::optional<Expr> zero;
  std::optional<Expr> scale;
  Shape shape;
  /// As in `prim::Product::Quantization`. One that no kernel takes counts as 1.
  Shape block;
  /// Whether the element is rounded to half precision on its way, and so is only near that.
  bool isRounded = false;
  /// Whether the code is the byte of an E4M3 number. Then there is no zero.
  bool isFloat8 = false;
};

std::optional<Affine> findAffine(const Dataflow& flow, Value tensor);

/// The least and the greatest that an expression can be, whatever the tensors hold, NaN aside.
struct ValueRange {
  double least;
  double greatest;

  static ValueRange of(DType dtype);
  bool contains(const ValueRange& other) const {
    return least <= other.least && other.greatest <= greatest;
  }
};
ValueRange rangeOf(const Dataflow& flow, const Expr& x);

/// The bits that a byte can have set, likewise.
int possibleBitsOf(const Dataflow& flow, Expr byte);

/// Whether it is an integer, likewise.
bool isWhole(const Dataflow& flow, const Expr& x);

}  // namespace aotc::lowering
