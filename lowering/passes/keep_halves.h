#pragma once

#include "lowering/names.h"

namespace aotc::lowering {

/// In a model that has codes, and so is meant to be small, a matrix of weights that is widened from
/// half precision states those halves as its own codes. Its product stays one of f32s.
void keepHalves(Graph& graph);

}  // namespace aotc::lowering
