// Swapping rows and columns in registers.
#pragma once

#include <optional>
#include <vector>

#include "kernels/cpu/work.h"

namespace aotc::kernels {

/// Leaves the same elements column by column. The number of rows is a power of two.
void transpose(Code& code, std::vector<Val>& rows);

/// For a loop that reads along one variable and writes along another. It computes a block in the
/// order that it reads, and stores that transposed. Gives none for any other loop.
std::optional<Work> planTranspose(const Kernel& kernel, const lowering::LoopKernel& loop,
                                  const Target& target);

/// For such a loop that writes only a few elements side by side, such as the channels of a pixel.
/// It computes a vector for each of them, and interleaves those. Gives none for any other loop.
std::optional<Work> planInterleave(const Kernel& kernel, const lowering::LoopKernel& loop,
                                   const Target& target);

}  // namespace aotc::kernels
