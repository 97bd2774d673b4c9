#pragma once

#include <optional>

#include "kernels/cpu/work.h"

namespace aotc::kernels {

/// For a loop that stores pairs, such as complex numbers. The variable before the last runs across
/// the lanes, and the two parts are computed together and then interleaved.
std::optional<Work> planPairs(const Kernel& kernel, const lowering::LoopKernel& loop,
                              const Target& target);

}  // namespace aotc::kernels
