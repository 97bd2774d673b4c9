// Convolutions.
#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// Per spatial dimension.
struct Geometry {
  Shape stride;
  Shape dilation;
  Shape before;
  Shape after;
};

Tensor convolve(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                const Geometry& geometry, const Sym& groups) {
  if (input.rank() < weight.rank()) {
    return selectAt(convolve(unsqueeze(input, 0), weight, bias, geometry, groups), 0, 0);
  }
  Builder& builder = *input.builder;
  builder.require(equal(input.size(1), weight.size(1) * groups),
                  "the input has {0} channels, but the weights are for {1}", input.size(1),
                  weight.size(1) * groups);
  Shape shape = {input.size(0), weight.size(0)};
  for (int d = 0; d + 2 < input.rank(); ++d) {
    const Sym padded = input.size(d + 2) + geometry.before.at(d) + geometry.after.at(d);
    const Sym span = (weight.size(d + 2) - 1) * geometry.dilation.at(d) + 1;
    builder.require(lessEqual(span, padded), "a kernel of {0} does not fit in {1}", span, padded);
    shape.push_back(floorDiv(padded - span, geometry.stride.at(d)) + 1);
  }
  const DType dtype = mathType(input.dtype);
  const Tensor result = builder.emit(prim::kConv,
                                     {{"input", {convert(input, dtype).value}},
                                      {"weight", {convert(weight, dtype).value}},
                                      {"bias", bias ? Arg{convert(*bias, dtype).value} : Arg{}},
                                      {"stride", listOf(geometry.stride)},
                                      {"padding", listOf(geometry.before)},
                                      {"dilation", listOf(geometry.dilation)},
                                      {"groups", {groups}}},
                                     dtype, shape);
  return convert(result, input.dtype);
}

Tensor convolution(const Call& call) {
  if (call.flag("transposed")) throw Unsupported("the convolution is transposed");
  const Tensor weight = call.tensor("weight");
  const size_t dims = weight.shape.size() - 2;
  Geometry geometry{call.sizes("stride", dims), call.sizes("dilation", dims)};
  if (call.arg("padding").getIf<std::string>() == nullptr) {
    geometry.before = geometry.after = call.sizes("padding", dims);
  } else {
    for (size_t d = 0; d < dims; ++d) {
      const Sym lost = (weight.shape[d + 2] - 1) * geometry.dilation.at(d);
      const Sym total = call.text("padding") == "same" ? lost : 0;
      geometry.before.push_back(floorDiv(total, 2));
      geometry.after.push_back(total - geometry.before.back());
    }
  }
  return convolve(call.self(), weight, call.optionalTensor("bias"), geometry, call.size("groups"));
}

}  // namespace

void addConvOperators(OperatorTable& ops) {
  ops.add({"conv1d conv2d conv3d (input, weight, bias=None, stride=1, padding=0, dilation=1, "
           "groups=1)",
           "conv1d.padding conv2d.padding conv3d.padding (input, weight, bias=None, stride=1, "
           "padding='valid', dilation=1, groups=1)",
           "convolution (input, weight, bias, stride, padding, dilation, transposed, "
           "output_padding, groups)"},
          convolution);
}

}  // namespace aotc::lowering
