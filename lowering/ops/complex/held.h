#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// Which parts of a tensor are the negatives of what is stored. As in eager, a conjugate is a view,
/// and so is its imaginary part. For a real tensor the two are equal.
struct Signs {
  bool real = false;
  bool imaginary = false;

  bool operator==(const Signs&) const = default;
};

/// A real or a complex tensor, as decomposition holds it.
struct Held {
  /// If it is complex, this has a last dimension of 2.
  Tensor tensor;
  bool isComplex = false;
  Signs signs;

  /// Without that dimension.
  Shape shape() const;
  /// The real part of an element for 0, and the imaginary one for 1.
  Expr part(const Index& index, const Sym& which) const;
  /// The same numbers, stored with other signs. Unless those are the same, it is a copy.
  Held storedWith(const Signs& wanted) const;
  /// The tensor with no sign pending, likewise.
  Tensor resolved() const { return storedWith({}).tensor; }
  /// Itself, or a copy that has gained or lost the imaginary parts.
  Held convertedTo(bool complex) const;
};

/// As `Held::part`, for a real number.
Expr partOfReal(const Expr& x, const Sym& which);

}  // namespace aotc::lowering
