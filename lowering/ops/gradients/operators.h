// The backward operators that share no code with their forward ones, one family to a file.
#pragma once

#include "lowering/ops/table.h"

namespace aotc::lowering::gradients {

void addActivationOperators(OperatorTable& ops);
void addLossOperators(OperatorTable& ops);
void addNormOperators(OperatorTable& ops);
void addResamplingOperators(OperatorTable& ops);
void addIndexingOperators(OperatorTable& ops);

inline Tensor zeros(Builder& builder, const Shape& shape, DType dtype) {
  return builder.compute(shape, [&](const Index&) { return constant(dtype, 0); });
}

}  // namespace aotc::lowering::gradients
