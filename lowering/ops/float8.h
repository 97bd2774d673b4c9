// Between the bytes of float8 numbers and f32, bit for bit as in eager.
#pragma once

#include "lowering/names.h"

namespace aotc::lowering {

/// The greatest finite number of a float8 dtype. Throws Unsupported for any other dtype.
double largestFloat8(DType dtype);

/// The f32 that a u8 stands for.
Expr fromFloat8(const Expr& byte, DType dtype);
/// The u8 that stands for the number nearest to an f32.
Expr toFloat8(const Expr& x, DType dtype);

}  // namespace aotc::lowering
