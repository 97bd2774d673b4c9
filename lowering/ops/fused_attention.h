#pragma once

#include "lowering/names.h"

namespace aotc::lowering {

/// The fused kernels hold blocks of whole heads on a CPU's stack, or in a GPU's shared memory.
inline bool suitsFusedAttention(const Sym& depth) {
  constexpr int64_t kDeepestHead = 256;
  return depth.constant() && depth.hint() > 0 && depth.hint() <= kDeepestHead;
}

}  // namespace aotc::lowering
