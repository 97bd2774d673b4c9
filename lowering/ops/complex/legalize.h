// Runs a lowering as if complex tensors were real, and then rewrites the primitives that it has
// made into ones on pairs. So one declaration serves both kinds of number, wherever the operator
// only moves elements or has the same formula for both.
#pragma once

#include <functional>
#include <vector>

#include "lowering/ops/complex/held.h"
#include "lowering/ops/complex/tensors.h"
#include "lowering/ops/table.h"

namespace aotc::lowering {

/// Lowers `node`, a call of `op`, whose operands `operandOf` gives. Throws Unsupported if the
/// lowering does anything with a complex number that has no meaning for one, such as comparing it.
std::vector<Held> lowerComplex(Builder& builder, const Node& node, const Operator& op,
                               const ComplexTensors& complex,
                               const std::function<Held(Value)>& operandOf);

}  // namespace aotc::lowering
