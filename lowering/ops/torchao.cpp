// torchao's operators, which have a scale for each block of a tensor.
#include <cmath>
#include <limits>
#include <numbers>

#include "ir/float8.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/float8.h"
#include "lowering/ops/quantization.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

DType requiredType(const Call& call, std::string_view name) {
  const std::optional<DType> dtype = statedType(call, name);
  if (!dtype) throw Unsupported("'{}' must be a dtype", name);
  return *dtype;
}

Blocks blocksOf(const Call& call) { return {call.self(), call.sizes("block_size")}; }

double smallestNormal(DType dtype) {
  if (dtype == DType::F64) return std::numeric_limits<double>::min();
  return dtype == DType::F16 ? 0x1p-14 : std::numeric_limits<float>::min();
}

Tensor quantizeAffine(const Call& call) {
  const Tensor x = call.self();
  const DType dtype = requiredType(call, "output_dtype");
  const Blocks blocks = blocksOf(call);
  const ElementFn reciprocal = blocks.spread(reciprocalOf(call.tensor("scale")));
  const ElementFn zero = blocks.spread(call.optionalTensor("zero_point"));
  const auto level = [&](const Index& i) {
    return levelOf(x(i), reciprocal(i), zero ? zero(i) : constant(DType::I8, 0),
                   ZeroAdded::AfterRounding);
  };
  return quantize(x, level, Levels::stated(call, dtype), ir::computedAs(dtype));
}

Tensor dequantizeAffine(const Call& call) {
  const Tensor q = call.self();
  const Blocks blocks = blocksOf(call);
  return dequantize(q, checkedWithin(q, Levels::stated(call, requiredType(call, "input_dtype"))),
                    blocks.spread(call.tensor("scale")),
                    blocks.spread(call.optionalTensor("zero_point")),
                    requiredType(call, "output_dtype"));
}

Results chooseAffine(const Call& call) {
  const Tensor x = call.self();
  const std::string& mapping = call.text("mapping_type");
  const bool isSymmetric = mapping != "ASYMMETRIC";
  const Levels levels = Levels::stated(call, requiredType(call, "target_dtype"));
  const Blocks blocks = blocksOf(call);
  const auto rounded = [&](const Expr& y) { return roundedTo(y, x.dtype); };
  const auto stepOf = [&](const Expr& low, const Expr& high) {
    if (!isSymmetric) return rounded(high - low) / levels.steps();
    if (mapping == "SYMMETRIC") return maximum(-low, high) / (levels.steps() / 2);
    if (mapping != "SYMMETRIC_NO_CLIPPING_ERR") {
      throw Unsupported("the mapping {} is not known", mapping);
    }
    // Not `maximum`: with unsigned levels the first may be NaN.
    return select(low / levels.min > high / levels.max, low / levels.min, high / levels.max);
  };

  const Span span = blocks.spanOf(x);
  const double least = call.has("eps") ? call.real("eps") : smallestNormal(x.dtype);
  const Tensor scale = map({span.low, span.high}, [&](const Scalars& e) {
    return rounded(maximum(stepOf(e[0], e[1]), least));
  });
  const Tensor zero = map({span.low, scale}, [&](const Scalars& e) {
    if (isSymmetric) return constant(e[0].dtype(), std::trunc((levels.max + levels.min + 1) / 2));
    return clamp(rounded(levels.min - round(rounded(e[0] / e[1]))), levels.min, levels.max);
  });

  const Shape shape = call.flag("keepdim") ? blocks.counts() : blocks.countsOfDivided();
  const auto finished = [&](const Tensor& values, std::string_view name, DType fallback) {
    const DType dtype = ir::computedAs(statedType(call, name).value_or(fallback));
    return reshape(convert(values, dtype), shape);
  };
  return {finished(scale, "scale_dtype", x.dtype),
          finished(zero, "zero_point_dtype", isSymmetric ? x.dtype : DType::I32)};
}

Tensor chooseFloat8Scale(const Call& call) {
  const Tensor x = call.self();
  const double largest = largestFloat8(requiredType(call, "float8_dtype"));
  const bool isPowerOfTwo = requiredType(call, "scale_dtype") != DType::F32;
  const auto rounded = [&](const Expr& y) { return roundedTo(y, x.dtype); };
  const auto magnitude = [&](const Index& i) { return abs(widen(x(i))); };
  return map({blocksOf(call).reduce(Op::Max, magnitude)}, [&](const Scalars& e) {
    Expr reach = e[0];
    if (call.has("hp_value_lb")) reach = maximum(reach, call.real("hp_value_lb"));
    if (call.has("hp_value_ub")) reach = minimum(reach, call.real("hp_value_ub"));
    const Expr scale = rounded(rounded(reach) / largest);
    if (!isPowerOfTwo) return cast(scale, DType::F32);
    // In f64, so that the power is exact once it is rounded.
    const Expr exponent = round(rounded(log(cast(scale, DType::F64)) / std::numbers::ln2));
    return cast(rounded(exp(cast(exponent, DType::F64) * std::numbers::ln2)), DType::F32);
  });
}

/// The scales of a float8 tensor are broadcast, or else their shape tells how large a block is.
ElementFn float8Scales(const Call& call) {
  const Tensor x = call.self();
  const Tensor scale = call.tensor("scale");
  if (scale.numel() == 1) return Blocks::whole(x).spread(scale);
  Shape block = x.shape;
  for (int d = 1; d <= std::min(x.rank(), scale.rank()); ++d) {
    Sym& size = block[x.rank() - d];
    size = size == scale.size(-d) ? 1 : floorDiv(size, scale.size(-d));
  }
  return Blocks(x, block).spread(scale);
}

}  // namespace

void addTorchaoOperators(OperatorTable& ops) {
  ops.add(
      "torchao::quantize_affine (input, block_size, scale, zero_point, output_dtype, "
      "quant_min=None, quant_max=None)",
      quantizeAffine);
  ops.add(
      "torchao::dequantize_affine (input, block_size, scale, zero_point, input_dtype, "
      "quant_min=None, quant_max=None, output_dtype=f32)",
      dequantizeAffine);
  ops.add(
      "torchao::choose_qparams_affine (input, mapping_type, block_size, target_dtype, "
      "quant_min=None, quant_max=None, eps=None, scale_dtype=None, zero_point_dtype=None, "
      "keepdim=False)",
      chooseAffine);
  ops.add(
      "torchao::choose_scale_float8 (tensor, block_size, float8_dtype=f8e4m3fn, scale_dtype=f32, "
      "hp_value_lb=None, hp_value_ub=None)",
      chooseFloat8Scale);
  ops.add("torchao::quantize_affine_float8_non_decomposed (tensor, scale, float8_dtype=f8e4m3fn)",
          [](const Call& c) {
            const Tensor x = c.self();
            const ElementFn scale = float8Scales(c);
            const auto scaled = [&](const Index& i) {
              return cast(x(i), DType::F32) / cast(scale(i), DType::F32);
            };
            return quantize(x, scaled, Levels::of(requiredType(c, "float8_dtype")), DType::F32);
          });
  ops.add("torchao::dequantize_affine_float8_non_decomposed (tensor, scale, output_dtype=f32)",
          [](const Call& c) {
            return dequantize(c.self(), c.self(), float8Scales(c), {},
                              requiredType(c, "output_dtype"));
          });
}

}  // namespace aotc::lowering
