// The passes that give foreign operators their operands, in the order in which they run.
#pragma once

#include "lowering/names.h"

namespace aotc::lowering::foreign {

/// Lets a call write to parts of a tensor where they lie, if a functional graph takes those parts
/// out and scatters them back, or reads another part meanwhile. It needs views to be inlined.
void mergeWindows(Graph& graph);

/// Passes each operand where it lies if that gives it the strides that its operator needs, and
/// otherwise as a copy, which is copied back if it is written. It needs layouts to be chosen.
void constrainOperands(Graph& graph);

}  // namespace aotc::lowering::foreign
