// Einstein sums, as matmuls of rearranged operands.
#pragma once

#include "lowering/ops/table.h"

namespace aotc::lowering {

/// Sums the products over each of `dimsOfA`, paired with its counterpart in `dimsOfB`.
Tensor tensordot(const Tensor& a, const Tensor& b, const std::vector<int64_t>& dimsOfA,
                 const std::vector<int64_t>& dimsOfB);

void addEinsumOperators(OperatorTable& ops);

}  // namespace aotc::lowering
