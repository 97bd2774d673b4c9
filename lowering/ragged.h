// Attention whose sequences have lengths of their own, which are data.
//
// Such a `prim::kAttention` has three further arguments, all i64s. Its extents are then only upper
// limits, and its result is [rows, value depth].
//
//   query_count  of the batch: how many queries there are.
//   visible      of the batch and the query: how many keys it sees. It never falls from one query
//                to the next. `causal` is ignored.
//   row          of the batch, the query and the head: where the result goes. Each row comes once.
#pragma once

#include "lowering/prims.h"

namespace aotc::lowering {

inline bool isRagged(const Node& attention) { return attention.find("row") != nullptr; }

/// The fused kernels hold blocks of whole heads on a CPU's stack, or in a GPU's shared memory.
inline bool suitsFusedAttention(const Sym& depth) {
  constexpr int64_t kDeepestHead = 256;
  return depth.constant() && depth.hint() > 0 && depth.hint() <= kDeepestHead;
}

}  // namespace aotc::lowering
