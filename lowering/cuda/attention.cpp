#include "lowering/cuda/attention.h"

#include "lowering/direct.h"
#include "lowering/ops/fused_attention.h"

namespace aotc::lowering {

void selectCudaAttention(Builder& builder, const Node& node) {
  prim::Attention own = node.as<prim::Attention>();
  if (!suitsFusedAttention(own.extents[prim::Attention::kDepth]) ||
      !suitsFusedAttention(own.extents[prim::Attention::kValueDepth])) {
    own.operands = DType::F32;  // Only that kernel takes a head in slices.
  }
  for (Expr* operand : {&own.query, &own.key, &own.value}) *operand = cast(*operand, own.operands);
  const Tensor result = builder.emit(own, own.operands, builder.graph()[node.results[0]].shape);
  define(builder, node, [&](const Index& i) { return cast(result(i), DType::F32); });
}

}  // namespace aotc::lowering
