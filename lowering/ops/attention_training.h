// What training needs of attention. Both take long sequences a few heads at a time, so that the
// scores of all are never stored at once.
#pragma once

#include "lowering/ops/matmul.h"

namespace aotc::lowering {

/// log(sum(exp(scores))) over the keys, and 0 for a query that may see none.
Tensor logSumOfScores(const Attention& attention);

/// The gradients of the query, the key and the value, widened. `result` and `logSum` are what the
/// forward pass gave, and `gradient` is that of `result`.
Tensors attentionGradients(const Attention& attention, const Tensor& gradient, const Tensor& result,
                           const Tensor& logSum);

}  // namespace aotc::lowering
