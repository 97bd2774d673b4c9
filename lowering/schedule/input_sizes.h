#pragma once

#include "lowering/schedule/scheduler.h"

namespace aotc::lowering {

/// Adds the steps that give each size symbol its value from the arguments, and that check every
/// range and relation which the rest of the code takes for granted. The arguments must be the first
/// of `region.given`, in order. Throws UserError if the arguments do not determine some symbol.
void bindInputSizes(const Graph& graph, Region& region);

}  // namespace aotc::lowering
