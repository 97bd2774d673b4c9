// The `quantized_decomposed` operators, which PT2E puts around the layers that it quantizes.
#include <limits>

#include "ir/parsing.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/quantization.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

DType levelType(const Call& call) { return call.dtypeOr(call.self().dtype); }
Levels levelsOf(const Call& call) { return Levels::stated(call, levelType(call)); }
DType outputType(const Call& call, std::string_view name) {
  return statedType(call, name).value_or(DType::F32);
}

/// A number or a tensor of one element, as Python has it after `item()`.
Tensor asDouble(const Tensor& x) { return x.number ? x : convert(x, DType::F64); }

/// Whatever the dtypes of its arguments, this is float32 arithmetic with Python's numbers.
ElementFn levelPerTensor(const Call& call) {
  const Tensor x = call.self();
  const Blocks whole = Blocks::whole(x);
  const ElementFn reciprocal = whole.spread(reciprocalOf(asDouble(call.tensor("scale"))));
  const ElementFn zero = whole.spread(call.tensor("zero_point"));
  return [=](const Index& i) {
    return levelOf(cast(x(i), DType::F32), cast(reciprocal(i), DType::F32),
                   cast(zero(i), DType::F32), ZeroAdded::AfterRounding);
  };
}

Tensor dequantizePerTensor(const Call& call, const ElementFn& q) {
  const Blocks whole = Blocks::whole(call.self());
  return dequantize(call.self(), q, whole.spread(call.tensor("scale")),
                    whole.spread(call.tensor("zero_point")), outputType(call, "out_dtype"));
}

void addPerTensor(OperatorTable& ops) {
  const auto declare = [](std::string_view name, std::string_view overloads,
                          std::string_view more) {
    std::string names;
    for (const std::string_view overload : ir::split(overloads, ' ')) {
      names += fmt::format("quantized_decomposed::{}.{} ", name, overload);
    }
    return fmt::format("{}(input, scale, zero_point, quant_min, quant_max, dtype{})", names, more);
  };
  ops.add(declare("quantize_per_tensor", "default tensor", ""), [](const Call& c) {
    return quantize(c.self(), levelPerTensor(c), levelsOf(c), levelType(c));
  });
  ops.add(
      declare("dequantize_per_tensor", "default tensor", ", out_dtype=None"),
      [](const Call& c) { return dequantizePerTensor(c, checkedWithin(c.self(), levelsOf(c))); });
  // These have their bounds in tensors.
  ops.add(declare("quantize_per_tensor", "tensor2", ""), [](const Call& c) {
    const ElementFn level = levelPerTensor(c);
    const auto clamped = [&](const Index& i) {
      return clamp(level(i), c.scalar("quant_min", DType::F32), c.scalar("quant_max", DType::F32));
    };
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return quantize(c.self(), clamped, {-kInfinity, kInfinity}, levelType(c));
  });
  ops.add(declare("dequantize_per_tensor", "tensor2", ", out_dtype=None"),
          [](const Call& c) { return dequantizePerTensor(c, c.self()); });
}

Tensor quantizeBlocks(const Call& call, const Tensor& x, const Blocks& blocks, ZeroAdded order) {
  const ElementFn reciprocal = blocks.spread(reciprocalOf(call.tensor("scales")));
  const ElementFn zero = blocks.spread(call.tensor("zero_points"));
  const auto level = [&](const Index& i) { return levelOf(x(i), reciprocal(i), zero(i), order); };
  return quantize(x, level, levelsOf(call), levelType(call));
}

Tensor dequantizeBlocks(const Call& call, const Blocks& blocks, DType dtype) {
  const Tensor q = call.self();
  const Levels levels = levelsOf(call);
  const std::optional<Tensor> zeros = call.optionalTensor("zero_points");
  const ElementFn scale = blocks.spread(call.tensor("scales"));
  const ElementFn zero = blocks.spread(zeros);
  // Eager subtracts before it converts, so zero points of the elements' own 8 bits wrap around.
  // Signed levels of 7 bits are too near each other for that.
  const bool mayWrap = zeros && zeros->dtype == q.dtype && byteSize(q.dtype) == 1 &&
                       (!isSigned(q.dtype) || levels.steps() >= 128);
  if (!mayWrap) return dequantize(q, checkedWithin(q, levels), scale, zero, dtype);
  return dequantize(q, [&](const Index& i) { return q(i) - zero(i); }, scale, {}, dtype);
}

Blocks tokensOf(const Tensor& x) { return Blocks::groups(x, x.size(-1)); }

/// A group that is longer than a row is the row.
Blocks groupsOf(const Call& call) {
  return Blocks::groups(call.self(), min(call.size("group_size"), call.self().size(-1)));
}

void addPerBlock(OperatorTable& ops) {
  ops.add(
      "quantized_decomposed::quantize_per_channel (input, scales, zero_points, axis, quant_min, "
      "quant_max, dtype)",
      [](const Call& c) {
        const Tensor x = convert(c.self(), DType::F32);
        return quantizeBlocks(c, x, Blocks::channels(x, c.integer("axis")),
                              ZeroAdded::AfterRounding);
      });
  ops.add(
      "quantized_decomposed::dequantize_per_channel (input, scales, zero_points, axis, quant_min, "
      "quant_max, dtype, out_dtype=None)",
      [](const Call& c) {
        return dequantizeBlocks(c, Blocks::channels(c.self(), c.integer("axis")),
                                outputType(c, "out_dtype"));
      });
  ops.add(
      "quantized_decomposed::quantize_per_token (input, scales, zero_points, quant_min, quant_max, "
      "dtype)",
      [](const Call& c) {
        return quantizeBlocks(c, c.self(), tokensOf(c.self()), ZeroAdded::BeforeRounding);
      });
  ops.add(
      "quantized_decomposed::dequantize_per_token (input, scales, zero_points, quant_min, "
      "quant_max, dtype, output_dtype)",
      [](const Call& c) {
        return dequantizeBlocks(c, tokensOf(c.self()), outputType(c, "output_dtype"));
      });
  ops.add(
      "quantized_decomposed::quantize_per_channel_group (input, scales, zero_points, quant_min, "
      "quant_max, dtype, group_size)",
      [](const Call& c) {
        return quantizeBlocks(c, c.self(), groupsOf(c), ZeroAdded::BeforeRounding);
      });
  ops.add(
      "quantized_decomposed::dequantize_per_channel_group (input, scales, zero_points, quant_min, "
      "quant_max, dtype, group_size, output_dtype)",
      [](const Call& c) {
        return dequantizeBlocks(c, groupsOf(c), outputType(c, "output_dtype"));
      });
}

/// Every operator that chooses gives its scales as f64 and its zero points as i64.
Results chosen(const Tensor& scale, const Tensor& zero, const Shape& shape) {
  return {reshape(convert(scale, DType::F64), shape), reshape(convert(zero, DType::I64), shape)};
}

Results chooseForTensor(const Call& call, bool isSymmetric) {
  const Tensor x = call.self();
  const Levels levels = levelsOf(call);
  call.builder().require(less(0, x.numel()), "there is no greatest or least of no elements");
  const Span span = Blocks::whole(x).spanOf(x);
  const Tensor scale = map({span.low, span.high}, [&](const Scalars& e) {
    const Expr step = isSymmetric ? maximum(-e[0], e[1]) / (levels.steps() / 2)
                                  : roundedTo(e[1] - e[0], x.dtype) / levels.steps();
    return maximum(roundedTo(step, x.dtype), call.real("eps"));
  });
  const Tensor zero = map({span.low, scale}, [&](const Scalars& e) {
    if (isSymmetric) return constant(DType::I64, levelType(call) == DType::U8 ? 128 : 0);
    return clamp(levels.min - round(e[0] / e[1]), levels.min, levels.max);
  });
  return chosen(scale, zero, {1});
}

Results chooseForTokens(const Call& call) {
  const Tensor x = call.self();
  if (levelType(call) != DType::I8) throw Unsupported("'dtype' must be int8");
  const DType dtype = x.dtype == DType::F16 ? DType::F32 : x.dtype;
  const Tensor reach =
      tokensOf(x).reduce(Op::Max, [&](const Index& i) { return abs(widen(x(i))); });
  const Tensor scale = map({reach}, [&](const Scalars& e) {
    return roundedTo(roundedTo(maximum(e[0], 1e-5), dtype) / Levels::of(DType::I8).max, dtype);
  });
  const Tensor zero = map({scale}, [](const Scalars&) { return constant(DType::I64, 0); });
  return chosen(scale, zero, scale.shape);
}

/// The levels are those of int8, whatever `dtype` says.
Results chooseAsymmetricForTokens(const Call& call) {
  const Tensor x = call.self();
  const Levels levels = Levels::of(DType::I8);
  const auto rounded = [&](const Expr& y) { return roundedTo(y, x.dtype); };
  const Span span = tokensOf(x).spanOf(x);
  const Tensor scale = map({span.low, span.high}, [&](const Scalars& e) {
    return maximum(rounded(rounded(e[1] - e[0]) / levels.steps()),
                   std::numeric_limits<float>::epsilon());
  });
  const Tensor zero = map({span.low, span.high, scale}, [&](const Scalars& e) {
    const Expr low = rounded(e[0] / e[2]);
    const Expr high = rounded(e[1] / e[2]);
    const Expr leansHigh = rounded(levels.min + low) + rounded(levels.max + high) > 0;
    const Expr level = rounded(select(leansHigh, levels.min - low, levels.max - high));
    return round(clamp(level, levels.min, levels.max));
  });
  return chosen(scale, zero, scale.shape);
}

}  // namespace

void addDecomposedQuantizationOperators(OperatorTable& ops) {
  addPerTensor(ops);
  addPerBlock(ops);
  ops.add("quantized_decomposed::choose_qparams.tensor (input, quant_min, quant_max, eps, dtype)",
          [](const Call& c) { return chooseForTensor(c, false); });
  ops.add(
      "quantized_decomposed::choose_qparams_symmetric.tensor (input, quant_min, quant_max, eps, "
      "dtype)",
      [](const Call& c) { return chooseForTensor(c, true); });
  ops.add("quantized_decomposed::choose_qparams_per_token (input, dtype)", chooseForTokens);
  ops.add(
      "quantized_decomposed::choose_qparams_per_token_asymmetric "
      "quantized_decomposed::_choose_qparams_per_token_asymmetric_impl (input, dtype)",
      chooseAsymmetricForTokens);
  ops.add("quantized_decomposed::convert_element_type.no_fuse (input, dtype)",
          [](const Call& c) { return clone(convert(c.self(), levelType(c))); });
}

}  // namespace aotc::lowering
