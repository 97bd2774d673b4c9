// Convolutions and their gradients.
#include "lowering/ops/conv.h"

#include "lowering/epilogue.h"
#include "lowering/ops/copies.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/matmul.h"
#include "lowering/ops/norms.h"
#include "lowering/ops/views.h"
#include "lowering/ops/window.h"

namespace aotc::lowering {
namespace {

Tensor convolve(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                const Window& window, const Sym& groups, const Shape& places) {
  return convert(sumWindows(input, weight, bias, window, groups, places), input.dtype);
}

Tensor convolution(const Call& call, const Tensor& input, bool transposed) {
  const Tensor weight = call.tensor("weight");
  if (input.rank() < weight.rank()) {
    return selectAt(convolution(call, unsqueeze(input, 0), transposed), 0, 0);
  }
  const std::optional<Tensor> bias = call.optionalTensor("bias");
  const Sym groups = call.size("groups");
  Window window = Window::of(call, spatial(weight.shape));
  Shape image = spatial(input.shape);
  if (transposed) {
    const Shape extra = call.sizes("output_padding", window.dims());
    for (size_t d = 0; d < window.dims(); ++d) {
      image[d] =
          (image[d] - 1) * window.stride[d] + window.span(d) - 2 * window.padding[d] + extra.at(d);
      call.builder().require(less(0, image[d]), "padding leaves a size of {0}", image[d]);
    }
    return convolveTransposed(input, weight, bias, window, groups, image);
  }
  const auto* mode = call.arg("padding").getIf<std::string>();
  if (mode == nullptr || *mode != "same") {
    return convolve(input, weight, bias, window, groups, window.places(call.builder(), image));
  }
  for (size_t d = 0; d < window.dims(); ++d) window.padding[d] = floorDiv(window.span(d) - 1, 2);
  return convolve(input, weight, bias, window, groups, image);
}

/// Sums, over the batch and the places, each channel of `atPlaces` times each tap of `image`.
Tensor correlate(const Tensor& atPlaces, const Tensor& image, const Window& window,
                 const Sym& groups, const Tensor& weight) {
  Builder& builder = *image.builder;
  const Sym outputs = floorDiv(weight.size(0), groups);
  // Too few to fill the columns of a product, as in a depthwise convolution.
  constexpr int64_t kFewOutputs = 4;
  if (groups != 1 && outputs.hint() < kFewOutputs) {
    return builder.compute(weight.shape, [&](const Index& i) {
      const Sym channel = floorDiv(i[0], outputs) * weight.size(1) + i[1];
      const auto term = [&](const Index& k) {
        const Index source = concat({k[0], channel}, window.position(without(k, 0), spatial(i)));
        return widen(atPlaces(inserted(k, 1, i[0]))) *
               widen(paddedElement(image, source, 2, constant(image.dtype, 0)));
      };
      return cast(reduce(Op::Add, without(atPlaces.shape, 1), term), weight.dtype);
    });
  }
  // This is a convolution itself, with the batch for its channels and `atPlaces` for its weights.
  // So the windows are read where they lie, and not each copied out.
  const Shape batches = {groups, image.size(0)};
  const Tensor swapped = builder.view(
      image, concat({weight.size(1), product(batches)}, spatial(image.shape)), [&](const Index& i) {
        const Index batch = unflatten(i[1], batches);
        return concat({batch[1], batch[0] * weight.size(1) + i[0]}, spatial(i));
      });
  const Window places{.kernel = spatial(atPlaces.shape),
                      .stride = window.dilation,
                      .padding = window.padding,
                      .dilation = window.stride};
  return transpose(convolve(swapped, transpose(atPlaces, 0, 1), {}, places, groups, window.kernel),
                   0, 1);
}

Results convolutionBackward(const Call& call) {
  const Tensor gradient = call.tensor("grad_output");
  const Tensor input = call.tensor("input");
  const Tensor weight = call.tensor("weight");
  const Window window = Window::of(call, spatial(weight.shape));
  const Sym groups = call.size("groups");
  const bool transposed = call.flag("transposed");
  const auto reverse = transposed ? convolve : convolveTransposed;
  const Axes others = allBut(gradient, 1);
  const Tensor sum = others.reduce(Op::Add, [&](const Index& i) { return widen(gradient(i)); });
  // First, so that its copies are gone before the input's gradient takes memory.
  const Tensor ofWeight = transposed ? correlate(input, gradient, window, groups, weight)
                                     : correlate(gradient, input, window, groups, weight);
  return wanted(call, {reverse(gradient, weight, {}, window, groups, spatial(input.shape)),
                       ofWeight, others.finish(convert(sum, gradient.dtype), false)});
}

/// Over [time, batch, channel], with weights of [tap, input, output].
Tensor convolveTimeFirst(const Call& call) {
  const Tensor input = permute(call.self(), {1, 2, 0});
  const Tensor weight = permute(call.tensor("weight"), {2, 1, 0});
  const Window window{
      .kernel = {weight.size(2)}, .stride = {1}, .padding = {call.size("pad")}, .dilation = {1}};
  const Shape places = window.places(call.builder(), {input.size(2)});
  return permute(convolve(input, weight, call.tensor("bias"), window, 1, places), {2, 0, 1});
}

}  // namespace

void requireChannels(const Tensor& input, const Sym& expected) {
  input.builder->require(equal(input.size(1), expected),
                         "the input has {0} channels, but the weights are for {1}", input.size(1),
                         expected);
}

Tensor sumWindows(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                  const Window& window, const Sym& groups, const Shape& places) {
  requireChannels(input, weight.size(1) * groups);
  const DType dtype = mathType(input.dtype);
  const Shape shape = concat({input.size(0), weight.size(0)}, places);
  const Shape extents = concat(shape, without(weight.shape, 0));
  const Index i = indexOver(extents);
  const Index k = sliceOf(i, shape.size(), i.size());
  Index pixel = {i[0], floorDiv(i[1], floorDiv(weight.size(0), groups)) * weight.size(1) + k[0]};
  for (size_t d = 0; d < places.size(); ++d) {
    pixel.push_back(i[d + 2] * window.stride[d] + k[d + 1] * window.dilation[d] -
                    window.padding[d]);
  }
  prim::Product product{.extents = extents,
                        .rank = input.rank(),
                        .columns = 1,
                        .lhs = {convert(input, dtype)(pixel), input.dtype},
                        .rhs = {convert(weight, dtype)(concat({i[1]}, k)), input.dtype},
                        .window = {{sliceOf(input.shape, 2, input.shape.size()), window.stride,
                                    window.padding, window.dilation, groups}},
                        .accumulator = dtype};
  if (bias) product.epilogues.push_back(adding(product, convert(*bias, dtype)({i[1]})));
  return input.builder->emit(product, dtype, shape);
}

void addConvOperators(OperatorTable& ops) {
  const Lowering lower = [](const Call& c) {
    return convolution(c, c.self(), c.flag("transposed"));
  };
  ops.add("_convolution_mode (input, weight, bias, stride, padding, dilation, groups)", lower);
  ops.add({"conv1d conv2d conv3d (input, weight, bias=None, stride=1, padding=0, dilation=1, "
           "groups=1)",
           "conv1d.padding conv2d.padding conv3d.padding (input, weight, bias=None, stride=1, "
           "padding='valid', dilation=1, groups=1)",
           "convolution (input, weight, bias, stride, padding, dilation, transposed, "
           "output_padding, groups)",
           "_convolution (input, weight, bias, stride, padding, dilation, transposed, "
           "output_padding, groups, benchmark, deterministic, cudnn_enabled, allow_tf32)"},
          lower);
  ops.add(
      "conv_transpose1d conv_transpose2d.input conv_transpose3d.input (input, weight, bias=None, "
      "stride=1, padding=0, output_padding=0, groups=1, dilation=1)",
      [](const Call& c) { return convolution(c, c.self(), true); });
  ops.add("conv_tbc (self, weight, bias, pad=0)", convolveTimeFirst);
  ops.add(
      "convolution_backward (grad_output, input, weight, bias_sizes, stride, padding, dilation, "
      "transposed, output_padding, groups, output_mask)",
      convolutionBackward);
}

}  // namespace aotc::lowering
