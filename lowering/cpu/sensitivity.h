// Where the model magnifies an error of the size of rounding.
#pragma once

#include "lowering/names.h"
#include "lowering/precision.h"

namespace aotc::lowering {

/// Whether, before any further product, a result of the node at `position` is compared, rounded,
/// sorted, or may as an exact zero reach a divisor, a root or a logarithm. A comparison that only
/// picks the piece of a function, as leaky ReLU's does, does not count. Its exact zeros are
/// followed through later products too, until a bias or a norm moves them. `weights` knows the
/// constants.
bool isSensitiveToRounding(const Graph& graph, size_t position, const OperandCaster& weights);

}  // namespace aotc::lowering
