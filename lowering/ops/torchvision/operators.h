// The operators of torchvision that detectors use, one family to a file.
#pragma once

#include "lowering/ops/table.h"

namespace aotc::lowering::torchvision {

void addSuppressionOperators(OperatorTable& ops);
void addRegionOperators(OperatorTable& ops);
void addDeformableOperators(OperatorTable& ops);

/// The product as eager has it, rounded before anything is added to it. Where a result decides
/// something, a fused multiply-add could decide otherwise.
inline Expr roundedProduct(const Expr& a, const Expr& b) {
  const Expr product = a * b;
  const DType bits = bitsOf(product.dtype());
  // No multiplication is fused across a choice between integers. These bits are a NaN.
  return bitcast(select(eq(product, product), bitcast(product, bits), -1), product.dtype());
}

}  // namespace aotc::lowering::torchvision
