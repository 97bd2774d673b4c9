// Products that take quantized operands along with their scales.
#include "ir/float8.h"
#include "ir/parsing.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/matmul.h"
#include "lowering/ops/quantization.h"

namespace aotc::lowering {
namespace {

/// The scales of the float8 matrix `x`: one, or one for each position along `dim`.
ElementFn scalesAlong(const Tensor& x, int dim, const Tensor& scale) {
  if (scale.numel() == 1) return Blocks::whole(x).spread(scale);
  if (scale.numel() != x.size(dim)) {
    throw Unsupported("its scales must be one for each operand, or for each row and column");
  }
  return Blocks::channels(x, dim).spread(scale);
}

/// The operands have been widened. With no `out_dtype`, the result is float8 like the first.
Tensor scaledProduct(const Call& call, const Tensor& scaleA, const Tensor& scaleB) {
  const Tensor product = matmul(call.self(), call.tensor("mat2"));
  const ElementFn ofRow = scalesAlong(product, 0, scaleA);
  const ElementFn ofColumn = scalesAlong(product, 1, scaleB);
  const std::optional<Tensor> bias = call.optionalTensor("bias");
  const DType dtype = ir::computedAs(statedType(call, "out_dtype").value_or(DType::F32));
  return call.builder().compute(product.shape, [&](const Index& i) {
    const auto wide = [](const Expr& x) { return cast(x, DType::F32); };
    const Expr scaled = wide(product(i)) * wide(ofRow(i)) * wide(ofColumn(i));
    return cast(bias ? scaled + wide(bias->broadcast(i)) : scaled, dtype);
  });
}

/// The one tensor of scales for an operand of `_scaled_mm_v2`, whose side is 'a' or 'b'.
Tensor scaleByRecipe(const Call& call, char side) {
  constexpr int64_t kRowWise = 1;
  const Tensors scales = call.tensors(fmt::format("scale_{}", side));
  const std::vector<int64_t> recipes = call.integers(fmt::format("recipe_{}", side));
  if (scales.size() != 1 || recipes.size() != 1 || recipes[0] > kRowWise) {
    throw Unsupported("its scales must be one for each operand, or for each row and column");
  }
  return scales[0];
}

}  // namespace

std::string whyPackingIsRefused(std::string_view op) {
  const bool isPacked = ir::isAmong(
      op, {"aten._weight_int4pack_mm.default", "aten._weight_int4pack_mm_for_cpu.default",
           "aten._weight_int4pack_mm_with_scales_and_zeros.default",
           "aten._dyn_quant_matmul_4bit.default"});
  return isPacked ? "its weights are packed for the processor that quantized them, which the "
                    "archive does not name; quantize with torchao's IntxWeightOnlyConfig instead"
                  : "";
}

void addScaledProductOperators(OperatorTable& ops) {
  ops.add("_weight_int8pack_mm (self, mat2, scales)", [](const Call& c) {
    const Tensor q = c.tensor("mat2");
    const Tensor weight =
        dequantize(q, q, Blocks::channels(q, 0).spread(c.tensor("scales")), {}, DType::F32);
    return convert(linear(convert(c.self(), DType::F32), weight, {}), c.self().dtype);
  });
  ops.add(
      "_scaled_mm (self, mat2, scale_a, scale_b, bias=None, scale_result=None, out_dtype=None, "
      "use_fast_accum=False)",
      [](const Call& c) {
        const std::optional<DType> dtype = statedType(c, "out_dtype");
        if (c.has("scale_result") && (!dtype || ir::isFloat8(*dtype))) {
          throw Unsupported("torch's devices differ in what they make of 'scale_result'");
        }
        return scaledProduct(c, c.tensor("scale_a"), c.tensor("scale_b"));
      });
  ops.add(
      "_scaled_mm_v2 (self, mat2, scale_a, recipe_a, swizzle_a, scale_b, recipe_b, swizzle_b, "
      "bias, "
      "out_dtype, contraction_dim=[], use_fast_accum=False)",
      [](const Call& c) {
        if (!c.integers("contraction_dim").empty()) {
          throw Unsupported("'contraction_dim' must be left out");
        }
        return scaledProduct(c, scaleByRecipe(c, 'a'), scaleByRecipe(c, 'b'));
      });
}

}  // namespace aotc::lowering
