// Products whose right operand states its codes.
#pragma once

#include "lowering/dataflow.h"
#include "lowering/direct.h"

namespace aotc::lowering {

// Each gives the sums, which refer to its first argument.
ElementFn multiplyCodes(const Matmul& m, const Dataflow& flow);
ElementFn convolveCodes(const Convolution& c, const Dataflow& flow);

}  // namespace aotc::lowering
