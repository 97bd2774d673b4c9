// Rearranging the lanes of a CPU's vectors.
#pragma once

#include "kernels/codegen/code.h"

namespace aotc::kernels {

/// The lanes of `a` and then `b` at the positions that `source` gives for 0 to `lanes`.
Val shuffled(const Val& a, const Val& b, int lanes, const std::function<int(int)>& source);

/// Elements that lie `stride` apart from `first` on, picked out of whole vectors. Reads nothing
/// beyond the first or the last. Empty if a gather would do better.
std::optional<Val> loadStrided(const Val& first, int64_t stride, int lanes, const Mask& mask);

}  // namespace aotc::kernels
