// Loops that do several rows at once, so that what those have in common is done only once. Each
// function gives none for a loop that is not of its kind.
#pragma once

#include <optional>

#include "kernels/cpu/work.h"

namespace aotc::kernels {

/// For neighbouring rows that reduce windows which overlap, as a depthwise convolution's do.
std::optional<Work> planWindows(const Kernel& kernel, const lowering::LoopKernel& loop,
                                const Target& target);

/// For short loops whose variables only choose among results of the same loads, as in a transform.
std::optional<Work> planChoices(const Kernel& kernel, const lowering::LoopKernel& loop,
                                const Target& target);

}  // namespace aotc::kernels
