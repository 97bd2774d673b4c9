// Chooses how the CPU does each matmul and convolution.
#include "lowering/cpu/backend.h"
#include "lowering/cpu/contraction.h"
#include "lowering/cpu/quantized.h"
#include "lowering/cpu/sensitivity.h"
#include "lowering/cpu/winograd.h"
#include "lowering/direct.h"
#include "lowering/epilogue.h"
#include "lowering/precision.h"

namespace aotc::lowering {
namespace {

/// Only bfloat16 has kernels that multiply it. Otherwise arithmetic is in the sums' dtype, and
/// rounding pays only for weights, which then take half the memory and bandwidth.
template <typename Parts>
ElementFn multiplyFloats(const Parts& parts, const Tensor& lhs, const ElementFn& rhs,
                         const OperandCaster& narrow) {
  const prim::Product::Operand& right = parts.product.rhs;
  const DType dtype = right.dtype == DType::BF16 ? DType::BF16 : lhs.dtype;
  const auto packed = [&](const Index& i) {
    const Expr element = rhs(i);
    const bool staysWide = dtype == DType::F32 && right.isRounded && !narrow.isConstant(element);
    return staysWide ? element : narrow(right, element);
  };
  const Contraction c =
      contract(parts, {[&](const Index& i) { return cast(lhs(i), dtype); }, packed,
                       [&](const Index& /*i*/) { return constant(dtype, 0); }});
  return [sums = emitGemm(*lhs.builder, c), place = c.place](const Index& i) {
    return sums(place(i));
  };
}

/// The sums. They refer to `m`.
ElementFn selectMatmul(const Matmul& m, const OperandCaster& narrow, const Dataflow& flow) {
  if (m.columns == 1 || m.depth == 1) return m.direct();
  if (m.product.rhs.quantization) return multiplyCodes(m, flow);
  if (!isFloat(m.lhs.dtype)) return m.direct();
  return multiplyFloats(m, m.lhs, [&](const Index& i) { return m.rhs(i); }, narrow);
}

ElementFn selectConvolution(const Convolution& c, const OperandCaster& narrow, const Dataflow& flow,
                            size_t position) {
  if (c.product.rhs.quantization) return convolveCodes(c, flow);
  if (c.isDepthwise() || !isFloat(c.input.dtype)) return c.direct();
  // Winograd's transforms would magnify the rounding of half-precision weights.
  if (narrow.isConstant(c.weight.value) && c.product.rhs.dtype == DType::F32) {
    const std::optional<WinogradPlan> plan = planWinograd(c);
    if (plan && !isSensitiveToRounding(c.builder.graph(), position, narrow))
      return convolveByWinograd(c, *plan);
  }
  return multiplyFloats(c, c.input, c.weight, narrow);
}

/// A model that is itself in bfloat16 keeps more bits, since its attention is in f32 within.
void selectAttention(prim::Attention& attention, const Dataflow& flow) {
  const auto isWidened = [&](const Expr& x) {
    return withoutWidening(x->op == Op::Load ? flow.throughViews(x->source) : x).dtype() !=
           DType::F32;
  };
  if (attention.operands != DType::BF16 || isWidened(attention.query)) return;
  for (Expr* operand : {&attention.query, &attention.key, &attention.value})
    *operand = cast(*operand, DType::BF16);
}

}  // namespace

void CpuBackend::select(Graph& graph) const {
  const Dataflow flow(graph);
  Builder builder(graph);
  const OperandCaster narrow(builder);
  for (size_t i = 0; i < graph.body.nodes.size(); ++i) {
    Node node = graph.body.nodes[i];
    builder.setOrigin(node.location, node.origins);
    const auto* product = node.getIf<prim::Product>();
    if (product == nullptr || product->method != prim::Product::Method::Unselected) {
      if (node.is<prim::Attention>()) selectAttention(node.as<prim::Attention>(), flow);
      builder.append(std::move(node));
    } else if (product->window) {
      finish(builder, node, selectConvolution(Convolution(builder, node), narrow, flow, i));
    } else {
      finish(builder, node, selectMatmul(Matmul(builder, node), narrow, flow));
    }
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering
