// Deformable convolution: each window is sampled at its own offsets, and is one row of a product.
#include "lowering/ops/matmul.h"
#include "lowering/ops/torchvision/bilinear.h"
#include "lowering/ops/torchvision/operators.h"
#include "lowering/ops/window.h"

namespace aotc::lowering::torchvision {
namespace {

/// Along one axis, as [image, offset group, tap, place..., 2]. The weights along the height carry
/// the mask.
Taps tapsAlong(const Call& call, const Window& window, const Shape& places, int axis, DType dtype) {
  const Tensor x = call.self();
  const Sym taps = product(window.kernel);
  const Shape shape = {x.size(0), call.size("offset_groups"), taps, places[0], places[1], 2};
  const Expr size = cast(indexValue(x.size(axis + 2)), dtype);
  const auto position = [&](const Index& i) {
    const Sym regular = window.position({i[3], i[4]}, unflatten(i[2], window.kernel))[axis];
    const Expr offset = call.tensor("offset")({i[0], 2 * (i[1] * taps + i[2]) + axis, i[3], i[4]});
    return cast(indexValue(regular), dtype) + cast(offset, dtype);
  };
  const auto isBeyond = [&](const Index& i) { return (position(i) <= -1) | (position(i) >= size); };
  const auto index = [&](const Index& i) {
    const Expr pixel = floor(position(i)) + cast(indexValue(i[5]), dtype);
    return cast(select(~isBeyond(i) & (pixel >= 0) & (pixel < size), pixel, -1), DType::I64);
  };
  const auto weight = [&](const Index& i) {
    const Expr fraction = select(isBeyond(i), 0, position(i) - floor(position(i)));
    const Expr share = select(condition(equal(i[5], 0)), 1 - fraction, fraction);
    if (axis != 0 || !call.flag("use_mask")) return share;
    return share * cast(call.tensor("mask")({i[0], i[1] * taps + i[2], i[3], i[4]}), dtype);
  };
  // With the pair outermost, vectors run along the places.
  const Order order = {5, 0, 1, 2, 3, 4};
  return {x.builder->stored(shape, order, index), x.builder->stored(shape, order, weight)};
}

void requireShape(const Call& call, std::string_view name, const Shape& shape) {
  const Tensor x = call.tensor(name);
  if (x.shape.size() != shape.size())
    throw Unsupported("'{}' must have rank {}", name, shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    call.builder().require(equal(x.shape[d], shape[d]),
                           fmt::format("'{}' has a size of {{0}} instead of {{1}}", name),
                           x.shape[d], shape[d]);
  }
}

Tensor deformableConvolution(const Call& call) {
  Builder& builder = call.builder();
  const Tensor input = call.self();
  const Tensor weight = call.tensor("weight");
  if (input.rank() != 4 || weight.rank() != 4 || !isFloat(input.dtype))
    throw Unsupported("it takes a batch of images and a kernel of rank 4, in floats");
  const Window window{.kernel = lastOf(weight.shape, 2),
                      .stride = {call.size("stride_h"), call.size("stride_w")},
                      .padding = {call.size("pad_h"), call.size("pad_w")},
                      .dilation = {call.size("dilation_h"), call.size("dilation_w")}};
  const Shape places = window.places(builder, lastOf(input.shape, 2));
  const Sym groups = call.size("groups");
  const Sym offsetGroups = call.size("offset_groups");
  const Sym taps = product(window.kernel);
  const Sym outputs = floorDiv(weight.size(0), groups);
  const Sym sharingOffsets = floorDiv(input.size(1), offsetGroups);
  builder.require(less(0, input.size(2) * input.size(3)), "an empty image cannot be sampled");
  requireShape(call, "input", with(input.shape, 1, groups * weight.size(1)));
  requireShape(call, "input", with(input.shape, 1, offsetGroups * sharingOffsets));
  requireShape(call, "weight", with(weight.shape, 0, groups * outputs));
  requireShape(call, "bias", {weight.size(0)});
  requireShape(call, "offset", concat({input.size(0), 2 * offsetGroups * taps}, places));
  if (call.flag("use_mask"))
    requireShape(call, "mask", concat({input.size(0), offsetGroups * taps}, places));

  // They differ under autocast.
  const DType dtype = promoteTypes(input.dtype, weight.dtype);
  const Taps rows = tapsAlong(call, window, places, 0, mathType(dtype));
  const Taps columns = tapsAlong(call, window, places, 1, mathType(dtype));
  const Tensor x = forReadingPixels(input, input.size(0) * product(places) * taps * 4);
  const Shape depth = {taps, weight.size(1)};
  const Shape shape = {groups, input.size(0), places[0], places[1], product(depth)};
  const Tensor windows = builder.stored(shape, rowMajor(shape.size()), [&](const Index& i) {
    const Index k = unflatten(i[4], depth);
    const Sym channel = i[0] * weight.size(1) + k[1];
    const Sym offsetGroup = offsetGroups == groups ? i[0] : floorDiv(channel, sharingOffsets);
    const Index sample = {i[1], offsetGroup, k[0], i[2], i[3]};
    return cast(interpolate(x, {i[1], channel}, rows, sample, columns, sample), dtype);
  });
  const Tensor kernel = builder.compute({groups, product(depth), outputs}, [&](const Index& i) {
    const Index k = unflatten(i[1], depth);
    return cast(weight(concat({i[0] * outputs + i[2], k[1]}, unflatten(k[0], window.kernel))),
                dtype);
  });
  const Tensor sums = multiplyRows(windows, kernel);
  return builder.compute(concat({input.size(0), weight.size(0)}, places), [&](const Index& i) {
    const Index output = unflatten(i[1], {groups, outputs});
    const Expr bias = cast(call.tensor("bias")({i[1]}), sums.dtype);
    return cast(sums({output[0], i[0], i[2], i[3], output[1]}) + bias, input.dtype);
  });
}

}  // namespace

void addDeformableOperators(OperatorTable& ops) {
  ops.add(
      "torchvision::deform_conv2d (input, weight, offset, mask, bias, stride_h, stride_w, pad_h, "
      "pad_w, dilation_h, dilation_w, groups, offset_groups, use_mask)",
      deformableConvolution);
}

}  // namespace aotc::lowering::torchvision
