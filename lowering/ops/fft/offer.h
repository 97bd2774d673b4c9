// Puts a transform of any dimensions into the form that a vendor's library takes.
#pragma once

#include <functional>
#include <vector>

#include "lowering/ops/fft/transform.h"

namespace aotc::lowering::fft {

/// `x` after all of `steps`, each along another axis, which is what `fallback` gives.
Tensor offerTransforms(const Tensor& x, std::vector<Transform> steps,
                       const std::function<Tensor()>& fallback);

}  // namespace aotc::lowering::fft
