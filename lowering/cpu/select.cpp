// Chooses how the CPU does each matmul and convolution.
#include "lowering/cpu/backend.h"
#include "lowering/cpu/contraction.h"
#include "lowering/cpu/sensitivity.h"
#include "lowering/cpu/winograd.h"
#include "lowering/direct.h"
#include "lowering/ops/copies.h"
#include "lowering/precision.h"

namespace aotc::lowering {
namespace {

/// An element of the right operand, as it is packed. Arithmetic is in f32 whatever that is, so
/// rounding pays only for weights, which then take half the memory and bandwidth.
Expr packed(const OperandCaster& narrow, const prim::Product::Operand& rhs, const Expr& element) {
  return rhs.isRounded && !narrow.isConstant(element) ? element : narrow(rhs, element);
}

/// The sums. They refer to `m`.
ElementFn selectMatmul(const Matmul& m, const OperandCaster& narrow) {
  const Tensor& a = m.lhs;
  Builder& builder = *a.builder;
  if (a.dtype != DType::F32 || m.columns == 1 || m.depth == 1) return m.direct();
  if (m.product.rhs.quantization)
    return emitGemm(a, QuantizedWeights(builder, m.product.rhs, narrow));
  const Tensor rows =
      builder.stored(a.shape, rowMajor(a.rank()), [&](const Index& i) { return a(i); });
  const auto left = [&](const Index& i, const Index& k) {
    return rows(with(i, i.size() - 1, k[0]));
  };
  const auto right = [&](const Index& i, const Index& k) {
    return packed(narrow, m.product.rhs,
                  m.rhs(concat(sliceOf(i, 0, m.batch.size()), {k[0], i.back()})));
  };
  return emitGemm(builder, {.result = with(a.shape, a.rank() - 1, m.columns),
                            .batch = m.product.batch,
                            .depth = {m.depth},
                            .lhs = left,
                            .rhs = right});
}

/// An implicit GEMM: each row is a window of the padded, channels-last input, read where it lies.
ElementFn asGemm(const Convolution& c, const OperandCaster& narrow) {
  const size_t dims = c.kernel.size();
  Shape reach;
  for (size_t d = 0; d < dims; ++d) {
    const Sym needed = (c.places[d] - 1) * c.stride[d] + (c.kernel[d] - 1) * c.dilation[d] + 1;
    reach.push_back(max(needed, c.input.shape[d + 2] + c.padding[d]));
    if (c.padding[d] == 0 && lessEqual(needed, c.input.shape[d + 2]) == 1)
      reach.back() = c.input.shape[d + 2];
  }
  const Shape shape = concat(concat({c.input.size(0)}, reach), {c.input.size(1)});
  const Tensor source = c.builder.stored(shape, rowMajor(shape.size()), [&](const Index& i) {
    const Index place = c.unpadded(i[0], i.back(), sliceOf(i, 1, dims + 1));
    return guarded(isInside(c.input, place, 2), c.input(place), 0);
  });

  // The channels of neighbouring taps lie side by side, and make one longer run.
  const bool joins = c.groups == 1 && c.dilation.back() == 1;
  const Shape run = {c.kernel.back(), c.inputsPerGroup};
  const auto tapAndChannel = [&](const Index& k) {
    return joins ? concat(without(k, dims - 1), unflatten(k.back(), run)) : k;
  };
  const Tensor product = emitGemm(
      c.builder,
      {.result = concat(concat({c.input.size(0)}, c.places), {c.groups, c.outputsPerGroup}),
       .batch = {static_cast<int>(dims) + 1},
       .depth = joins ? with(c.kernel, dims - 1, ir::product(run)) : concat(c.kernel, {run[1]}),
       .lhs =
           [&](const Index& i, const Index& depth) {
             const Index k = tapAndChannel(depth);
             const Sym channel = i[dims + 1] * c.inputsPerGroup + k.back();
             return source(concat(concat({i[0]}, c.tap(sliceOf(i, 1, dims + 1), k)), {channel}));
           },
       .rhs =
           [&](const Index& i, const Index& depth) {
             const Index k = tapAndChannel(depth);
             const Sym channel = i[dims + 1] * c.outputsPerGroup + i.back();
             return packed(narrow, c.product.rhs,
                           c.weight(concat({channel, k.back()}, without(k, dims))));
           }});
  return [&c, product](const Index& i) {
    return product(concat(concat({i[0]}, Convolution::spatial(i)),
                          unflatten(i[1], {c.groups, c.outputsPerGroup})));
  };
}

ElementFn selectConvolution(const Convolution& c, const OperandCaster& narrow, size_t position) {
  if (c.isDepthwise() || c.input.dtype != DType::F32) return c.direct();
  const Shape ones(c.kernel.size(), 1);
  // Winograd's transforms would magnify the rounding of half-precision weights.
  const bool mayTransform = narrow.isConstant(c.weight.value) && !isHalf(c.product.rhs.dtype) &&
                            c.groups == 1 && c.stride == ones && c.dilation == ones &&
                            gainsFromWinograd(c) &&
                            !isSensitiveToRounding(c.builder.graph(), position, narrow);
  return mayTransform ? convolveByWinograd(c) : asGemm(c, narrow);
}

}  // namespace

void CpuBackend::select(Graph& graph) const {
  Builder builder(graph);
  const OperandCaster narrow(builder);
  for (size_t i = 0; i < graph.body.nodes.size(); ++i) {
    Node& node = graph.body.nodes[i];
    builder.setOrigin(node.location, node.origins);
    const auto* product = node.getIf<prim::Product>();
    if (product == nullptr || product->method != prim::Product::Method::Unselected) {
      builder.append(std::move(node));
    } else if (product->window) {
      finish(builder, node, selectConvolution(Convolution(builder, node), narrow, i));
    } else {
      finish(builder, node, selectMatmul(Matmul(builder, node), narrow));
    }
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering
