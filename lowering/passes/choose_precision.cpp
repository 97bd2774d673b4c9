#include <utility>

#include "lowering/layers.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

/// What the options make of an operand of this dtype.
DType narrowed(DType dtype, Precision precision) {
  if (dtype != DType::F32) return dtype;
  if (precision == Precision::Float16) return DType::F16;
  return precision == Precision::BFloat16 ? DType::BF16 : dtype;
}

}  // namespace

void choosePrecision(Graph& graph, const Options& options) {
  if (options.precision == Precision::Full) return;
  const std::vector<bool> constant = findConstants(graph);
  for (Node& node : graph.body.nodes) {
    if (!node.is<prim::Product, prim::Attention>() || constant[node.results[0].id] ||
        isKept(graph, node.location, options)) {
      continue;
    }
    if (auto* attention = node.getIf<prim::Attention>()) {
      attention->operands = narrowed(attention->operands, options.precision);
      continue;
    }
    auto& product = node.as<prim::Product>();
    if (product.rounding == prim::Product::Rounding::Forbidden) continue;
    product.tf32 = options.precision == Precision::Tf32 && product.rhs.dtype == DType::F32;
    for (prim::Product::Operand* operand : {&product.lhs, &product.rhs}) {
      const DType dtype = narrowed(operand->dtype, options.precision);
      operand->isRounded = std::exchange(operand->dtype, dtype) != dtype;
    }
  }
}

}  // namespace aotc::lowering
