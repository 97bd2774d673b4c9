#pragma once

#include "kernels/codegen/code.h"

namespace aotc::kernels {

/// An f64 to a fixed power, rounded as Python's `**` rounds it. A size may be made by truncating
/// the result, so the last bit matters.
Val exactPower(const Val& base, double exponent);

/// An f64 product that is hidden from the sum which might fuse with it.
Val roundedProduct(const Val& a, const Val& b);

}  // namespace aotc::kernels
