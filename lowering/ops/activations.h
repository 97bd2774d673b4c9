// Activation functions of a widened element, for lowerings to compose.
#pragma once

#include "lowering/names.h"

namespace aotc::lowering {

Expr sigmoid(const Expr& x);
Expr logSigmoid(const Expr& x);
Expr gelu(const Expr& x, bool approximate);

}  // namespace aotc::lowering
