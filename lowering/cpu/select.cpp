// Chooses how the CPU does each matmul and convolution.
#include "lowering/cpu/contraction.h"
#include "lowering/cpu/sensitivity.h"
#include "lowering/cpu/winograd.h"
#include "lowering/direct.h"
#include "lowering/ops/copies.h"
#include "lowering/passes/passes.h"
#include "lowering/precision.h"

namespace aotc::lowering {
namespace {

/// An element of the right operand, as it is packed. Arithmetic is in f32 whatever that is, so
/// rounding pays only for weights, which then take half the memory and bandwidth.
Expr packed(const OperandCaster& narrow, const Node& node, const Tensor& rhs, const Index& index) {
  const bool stays = isSet(node, "rounds") && !narrow.isConstant(rhs.value);
  return stays ? rhs(index) : narrow(node, rhs.value, index);
}

void selectMatmul(Builder& builder, const Node& node, const OperandCaster& narrow) {
  const Tensor a = builder.tensor(node.arg("lhs").get<Value>());
  const Tensor b = builder.tensor(node.arg("rhs").get<Value>());
  if (a.dtype != DType::F32 || b.size(-1) == 1 || a.size(-1) == 1) {
    return multiplyDirectly(builder, node);
  }
  if (weightBits(node) != 0) {
    const Tensor product = emitGemm(a, QuantizedWeights(builder, node, narrow));
    return define(builder, node, [&](const Index& i) { return product(i); });
  }
  const size_t batchRank = b.shape.size() - 2;
  const Tensor rows =
      builder.stored(a.shape, rowMajor(a.rank()), [&](const Index& i) { return a(i); });
  const auto left = [&](const Index& i, const Index& k) {
    return rows(with(i, i.size() - 1, k[0]));
  };
  const auto right = [&](const Index& i, const Index& k) {
    return packed(narrow, node, b, concat(sliceOf(i, 0, batchRank), {k[0], i.back()}));
  };
  const Tensor product = emitGemm(builder, {.result = with(a.shape, a.rank() - 1, b.size(-1)),
                                            .batch = rowMajor(batchRank),
                                            .depth = {a.size(-1)},
                                            .lhs = left,
                                            .rhs = right});
  define(builder, node, [&](const Index& i) { return product(i); });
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
             return packed(narrow, c.node, c.weight, concat({channel, k.back()}, without(k, dims)));
           }});
  return [&c, product](const Index& i) {
    return product(concat(concat({i[0]}, Convolution::spatial(i)),
                          unflatten(i[1], {c.groups, c.outputsPerGroup})));
  };
}

void selectConvolution(const Convolution& c, const OperandCaster& narrow, size_t position) {
  if (c.isDepthwise() || c.input.dtype != DType::F32) return c.finish(c.direct());
  const Shape ones(c.kernel.size(), 1);
  // Winograd's transforms would magnify the rounding of half-precision weights.
  const bool mayTransform = narrow.isConstant(c.weight.value) && !isHalf(operandType(c.node)) &&
                            c.groups == 1 && c.stride == ones && c.dilation == ones &&
                            gainsFromWinograd(c) &&
                            !isSensitiveToRounding(c.builder.graph(), position);
  c.finish(mayTransform ? convolveByWinograd(c) : asGemm(c, narrow));
}

}  // namespace

void selectCpuKernels(Graph& graph) {
  Builder builder(graph);
  const OperandCaster narrow(builder);
  for (size_t i = 0; i < graph.body.nodes.size(); ++i) {
    Node& node = graph.body.nodes[i];
    builder.setOrigin(node.location, node.shares);
    if (node.op == prim::kMatmul) {
      selectMatmul(builder, node, narrow);
    } else if (node.op == prim::kConv) {
      selectConvolution(Convolution(builder, node), narrow, i);
    } else {
      builder.append(std::move(node));
    }
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering
