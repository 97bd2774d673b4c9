#pragma once

#include "lowering/backend.h"

namespace aotc::lowering {

/// Makes the passes of a Fourier transform, and the loops before and after them, stages of one
/// kernel, where the backend has scratch memory for what passes between them.
void groupButterflies(Graph& graph, const Backend& backend);

}  // namespace aotc::lowering
