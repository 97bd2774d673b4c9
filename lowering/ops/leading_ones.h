#pragma once

#include "lowering/names.h"

namespace aotc::lowering {

/// Whether the model would do the same if this tensor of the imported graph lost leading dimensions
/// of size 1: it passes only through operators that count dimensions from the end, until it is
/// reshaped to fixed sizes or reduced to a number, and no size can have been read from it.
bool forgetsLeadingOnes(const Graph& graph, Value value);

}  // namespace aotc::lowering
