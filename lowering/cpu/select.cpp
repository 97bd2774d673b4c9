// Chooses how the CPU does each matmul and convolution.
#include <algorithm>

#include "lowering/cpu/attention.h"
#include "lowering/cpu/backend.h"
#include "lowering/cpu/contraction.h"
#include "lowering/cpu/narrow_groups.h"
#include "lowering/cpu/quantized.h"
#include "lowering/cpu/sensitivity.h"
#include "lowering/cpu/vector.h"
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
                         const OperandCaster& narrow, bool packsAhead = true) {
  const prim::Product::Operand& right = parts.product.rhs;
  const DType dtype = right.dtype == DType::BF16 ? DType::BF16 : lhs.dtype;
  const auto packed = [&](const Index& i) {
    const Expr element = rhs(i);
    const bool staysWide = dtype == DType::F32 && right.isRounded && !narrow.isConstant(element);
    const Expr read = staysWide ? element : narrow(right, element);
    return packsAhead ? read : cast(read, dtype);
  };
  const Contraction c =
      contract(parts, {[&](const Index& i) { return cast(lhs(i), dtype); }, packed,
                       [&](const Index& /*i*/) { return constant(dtype, 0); }});
  const Tensor sums = packsAhead ? emitGemm(*lhs.builder, c) : emitUnpackedGemm(*lhs.builder, c);
  return [sums, place = c.place](const Index& i) { return sums(place(i)); };
}

/// Whether a packed copy of the right operand would be used often enough to be worth storing.
bool gainsFromPackingAhead(const Matmul& m, const Dataflow& flow, bool isInLoop) {
  constexpr int64_t kManyRows = 1024;
  const Expr& element = m.product.rhs.element;
  return flow.isConstant(element) || isInLoop || m.lhs.dtype != DType::F32 ||
         product(m.rows).constant() >= kManyRows || flow.soleReaderOf(element->source) == nullptr;
}

/// The sums. They refer to `m`.
ElementFn selectMatmul(const Matmul& m, const OperandCaster& narrow, const Dataflow& flow,
                       bool isInLoop) {
  if (m.columns == 1 || m.depth == 1) return m.direct();
  if (m.product.rhs.quantization) return multiplyCodes(m, flow);
  if (!isFloat(m.lhs.dtype)) return m.direct();
  const bool packsAhead = gainsFromPackingAhead(m, flow, isInLoop);
  if (!packsAhead && product(m.rows) == 1 && !m.product.rhs.isRounded)
    return multiplyVector(m, flow);
  return multiplyFloats(m, m.lhs, [&](const Index& i) { return m.rhs(i); }, narrow, packsAhead);
}

/// Each pixel is read many times, so a view that shuffles the channels is worth storing.
const Convolution& withDenseChannels(Convolution& c, const Dataflow& flow) {
  const Expr source = withoutWidening(flow.throughViews(c.input.value));
  const Sym channel = indexOver(c.input.shape)[1];
  const auto isShuffled = [&](const Sym& index) { return !strideOf(index, channel); };
  if (source->op != Op::Load || channel == 0 || std::ranges::none_of(source->indices, isShuffled))
    return c;
  c.input = c.builder.stored(c.input.shape, Convolution::channelsLast(c.input.shape), c.input);
  return c;
}

/// The sums. They refer to `c`.
ElementFn selectConvolution(Convolution& c, const OperandCaster& narrow, const Dataflow& flow,
                            size_t position) {
  if (c.product.rhs.quantization) return convolveCodes(c, flow);
  if (hasNarrowGroups(c)) return convolveAcrossGroups(c);
  if (c.isDepthwise() || !isFloat(c.input.dtype)) return withDenseChannels(c, flow).direct();
  // Winograd's transforms would magnify the rounding of half-precision weights.
  if (narrow.isConstant(c.weight.value) && c.product.rhs.dtype == DType::F32) {
    const std::optional<WinogradPlan> plan = planWinograd(c);
    if (plan && !isSensitiveToRounding(c.builder.graph(), position, narrow))
      return convolveByWinograd(c, *plan);
  }
  return multiplyFloats(c, c.input, c.weight, narrow);
}

/// Where attention keeps requests apart to the bit, so do the products around it.
void spreadBatchInvariance(std::vector<Node>& nodes) {
  const auto asks = [](const Node& node) {
    return node.is<prim::Attention>() && node.as<prim::Attention>().isBatchInvariant;
  };
  if (std::ranges::none_of(nodes, asks)) return;
  for (Node& node : nodes) {
    if (auto* product = node.getIf<prim::Product>()) product->isBatchInvariant = true;
  }
}

}  // namespace

void CpuBackend::select(Graph& graph) const {
  const Dataflow flow(graph);
  Builder builder(graph);
  const OperandCaster narrow(builder);
  const std::vector<int> depths = loopDepths(graph);
  for (size_t i = 0; i < graph.body.nodes.size(); ++i) {
    Node node = graph.body.nodes[i];
    builder.setOrigin(node.location, node.origins);
    const auto* product = node.getIf<prim::Product>();
    if (node.is<prim::Attention>()) {
      selectAttention(builder, std::move(node), flow);
    } else if (product == nullptr || product->method != prim::Product::Method::Unselected) {
      builder.append(std::move(node));
    } else if (product->window) {
      Convolution parts(builder, node);
      finish(builder, node, selectConvolution(parts, narrow, flow, i));
    } else {
      finish(builder, node, selectMatmul(Matmul(builder, node), narrow, flow, depths[i] > 0));
    }
  }
  graph.body.nodes = builder.takeNodes();
  spreadBatchInvariance(graph.body.nodes);
}

}  // namespace aotc::lowering
