// The GPUs for which the compiler makes cubins.
#pragma once

#include <array>

namespace aotc::loader::cuda {

/// Ascending. 80 stands for sm_80.
constexpr std::array kCudaArchitectures = {80, 86, 89, 90, 100, 120};

}  // namespace aotc::loader::cuda
