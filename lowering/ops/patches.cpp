// Operators that move elements between an image's positions and its channels.
#include "lowering/ops/copies.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/window.h"

namespace aotc::lowering {
namespace {

Sym quotient(Builder& builder, const Sym& size, const Sym& factor) {
  builder.require(equal(mod(size, factor), 0), "a size of {0} is not a multiple of {1}", size,
                  factor);
  return floorDiv(size, factor);
}

Tensor imageToColumns(const Call& call) {
  const Tensor x = call.self();
  const Window window = Window::of(call, call.sizes("kernel_size", 2));
  const Shape places = window.places(call.builder(), {x.size(-2), x.size(-1)});
  const Shape patch = concat({x.size(-3)}, window.kernel);
  const Shape shape = concat(beforeLast(x.shape, 3), {product(patch), product(places)});
  return call.builder().compute(shape, [&](const Index& i) {
    const Index tap = unflatten(i[i.size() - 2], patch);
    const Index position = window.position(unflatten(i.back(), places), without(tap, 0));
    return paddedElement(x, concat(concat(beforeLast(i, 2), {tap[0]}), position), x.rank() - 2,
                         constant(x.dtype, 0));
  });
}

Tensor columnsToImage(const Call& call) {
  const Tensor x = call.self();
  Builder& builder = call.builder();
  const Window window = Window::of(call, call.sizes("kernel_size", 2));
  const Shape image = call.sizes("output_size", 2);
  const Shape places = window.places(builder, image);
  builder.require(equal(x.size(-1), product(places)), "there are {0} patches for {1} places",
                  x.size(-1), product(places));
  const Shape patch =
      concat({quotient(builder, x.size(-2), product(window.kernel))}, window.kernel);
  const Shape shape = concat(concat(beforeLast(x.shape, 2), {patch[0]}), image);
  const DType dtype = x.dtype == DType::Bool ? DType::I32 : mathType(x.dtype);
  return builder.compute(shape, [&](const Index& i) {
    const auto term = [&](const Index& place, const Index& tap) {
      const Sym row = flatten(concat({i[i.size() - 3]}, tap), patch);
      return cast(x(concat(beforeLast(i, 3), {row, flatten(place, places)})), dtype);
    };
    return cast(window.sumAt(lastOf(i, 2), places, term), x.dtype);
  });
}

Tensor pixelShuffle(const Call& call) {
  const Tensor x = call.self();
  const Sym factor = call.size("upscale_factor");
  const Shape block = {quotient(call.builder(), x.size(-3), factor * factor), factor, factor};
  const Shape shape =
      concat(beforeLast(x.shape, 3), {block[0], x.size(-2) * factor, x.size(-1) * factor});
  return call.builder().compute(shape, [&](const Index& i) {
    const Index at = lastOf(i, 3);
    const Sym channel = flatten({at[0], mod(at[1], factor), mod(at[2], factor)}, block);
    return x(concat(beforeLast(i, 3), {channel, floorDiv(at[1], factor), floorDiv(at[2], factor)}));
  });
}

Tensor pixelUnshuffle(const Call& call) {
  const Tensor x = call.self();
  Builder& builder = call.builder();
  const Sym factor = call.size("downscale_factor");
  const Shape block = {x.size(-3), factor, factor};
  const Shape shape =
      concat(beforeLast(x.shape, 3), {product(block), quotient(builder, x.size(-2), factor),
                                      quotient(builder, x.size(-1), factor)});
  return builder.compute(shape, [&](const Index& i) {
    const Index at = lastOf(i, 3);
    const Index part = unflatten(at[0], block);
    return x(
        concat(beforeLast(i, 3), {part[0], at[1] * factor + part[1], at[2] * factor + part[2]}));
  });
}

Tensor channelShuffle(const Call& call) {
  const Tensor x = call.self();
  const Sym groups = call.size("groups");
  const Sym each = quotient(call.builder(), x.size(1), groups);
  return call.builder().compute(x.shape, [&](const Index& i) {
    return x(with(i, 1, mod(i[1], groups) * each + floorDiv(i[1], groups)));
  });
}

}  // namespace

void addPatchOperators(OperatorTable& ops) {
  ops.add("im2col (self, kernel_size, dilation, padding, stride)", imageToColumns);
  ops.add("col2im (self, output_size, kernel_size, dilation, padding, stride)", columnsToImage);
  ops.add("pixel_shuffle (self, upscale_factor)", pixelShuffle);
  ops.add("pixel_unshuffle (self, downscale_factor)", pixelUnshuffle);
  ops.add("channel_shuffle native_channel_shuffle (self, groups)", channelShuffle);
}

}  // namespace aotc::lowering
