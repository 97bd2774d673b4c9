#pragma once

#include "kernels/target.h"

namespace aotc::kernels::cuda {

/// Every GPU gets the same PTX, which ptxas then assembles for each architecture. A kernel's first
/// parameter points to the `aotc_abi_cuda_failure`.
const Target& ptxTarget();

}  // namespace aotc::kernels::cuda
