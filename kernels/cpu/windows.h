#pragma once

#include <optional>

#include "kernels/cpu/work.h"

namespace aotc::kernels {

/// For a loop whose neighbouring rows reduce windows that overlap, as a depthwise convolution's do:
/// work that does several rows at once, and loads what they share only once. For any other, none.
std::optional<Work> planWindows(const Kernel& kernel, const lowering::LoopKernel& loop,
                                const Target& target);

}  // namespace aotc::kernels
