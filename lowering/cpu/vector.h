// One row times a matrix that is no constant. Each element of that is used just once, so it is read
// where it lies, from start to end.
#pragma once

#include "lowering/dataflow.h"
#include "lowering/direct.h"

namespace aotc::lowering {

/// The sums, as loops. They refer to `m`.
ElementFn multiplyVector(const Matmul& m, const Dataflow& flow);

}  // namespace aotc::lowering
