// Operators that round floats to quantized levels and back, for quantization-aware training.
#include <array>
#include <cmath>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/quantization.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// The narrowest dtype that holds the levels.
DType storageFor(const Levels& levels) {
  for (const DType dtype : {DType::U8, DType::I8, DType::I32}) {
    if (levels.min >= Levels::of(dtype).min && levels.max <= Levels::of(dtype).max) return dtype;
  }
  return DType::I64;
}

Levels levelsOf(const Call& call) { return Levels::stated(call, DType::I64); }

/// The rounded values, and which of them were in range. NaN becomes the least level.
Tensors fakeQuantize(const Call& call, const Blocks& blocks, const Tensor& scales,
                     const Tensor& zeros, ZeroAdded order = ZeroAdded::AfterRounding) {
  const Tensor x = call.self();
  const Levels levels = levelsOf(call);
  const Tensor scale = scales.number ? call.builder().number(cast(*scales.number, DType::F32))
                                     : convert(scales, DType::F32);
  const ElementFn reciprocal = blocks.spread(reciprocalOf(scale));
  const ElementFn zero = blocks.spread(zeros);
  const auto level = [&](const Index& i) {
    return levelOf(x(i), cast(reciprocal(i), DType::F32), zero(i), order);
  };
  const auto withoutNan = [&](const Index& i) {
    return select(isNan(level(i)), levels.min, level(i));
  };
  const Tensor q = quantize(x, withoutNan, levels, storageFor(levels));
  const auto stored = [&](const Index& i) { return knownWithin(q(i), levels); };
  return {dequantize(q, stored, blocks.spread(scale), zero, x.dtype),
          call.builder().compute(x.shape, [&](const Index& i) {
            return (level(i) >= levels.min) & (level(i) <= levels.max);
          })};
}

Tensors perTensor(const Call& call, const Tensor& scale, const Tensor& zero) {
  const bool isWhole = zero.number || isInteger(zero.dtype);
  return fakeQuantize(call, Blocks::whole(call.self()), scale,
                      isWhole ? zero : convert(zero, DType::I32));
}

Tensors perTensor(const Call& call) {
  return perTensor(call, call.tensor("scale"), call.tensor("zero_point"));
}

Tensors perChannel(const Call& call, int64_t dim, const Tensor& scale, const Tensor& zero) {
  return fakeQuantize(call, Blocks::channels(call.self(), dim), scale, zero,
                      isFloat(zero.dtype) ? ZeroAdded::BeforeRounding : ZeroAdded::AfterRounding);
}

Tensors perChannel(const Call& call) {
  return perChannel(call, call.integer("axis"), call.tensor("scale"), call.tensor("zero_point"));
}

/// A zero point that is being learnt is a float, and the nearest level stands for it.
Tensor learntZero(const Call& call) {
  const Levels levels = levelsOf(call);
  return map({call.tensor("zero_point")}, [&](const Scalars& e) {
    return cast(clamp(round(cast(e[0], DType::F32)), levels.min, levels.max), DType::I32);
  });
}

Expr isSet(const Call& call, std::string_view flag) { return ne(call.scalar(flag, DType::I32), 0); }

/// Where the tensor `flag` is 0, the input passes unchanged, and is all in range.
Tensors switchedBy(const Call& call, std::string_view flag, const Tensors& rounded) {
  const Expr isOn = isSet(call, flag);
  return {
      map({rounded[0], call.self()}, [&](const Scalars& e) { return select(isOn, e[0], e[1]); }),
      map({rounded[1]}, [&](const Scalars& e) { return e[0] | ~isOn; })};
}

struct Choice {
  Expr scale;
  Expr zero;
};

/// The scale and zero that eager's fused observer, by way of FBGEMM, chooses for a range.
Choice chooseForRange(Expr low, Expr high, const Levels& levels, bool wantsSymmetry) {
  const auto precise = [](const Expr& x) { return cast(x, DType::F64); };
  const Expr isSymmetric = constant(DType::Bool, wantsSymmetry ? 1 : 0) & (low < 0) & (high > 0);
  const double above = std::floor(levels.steps() / 2);
  const double below = -above - 1;
  const Expr widest = precise(maximum(low / below, high / above));
  low = minimum(select(isSymmetric, cast(widest * below, DType::F32), low), 0);
  high = maximum(select(isSymmetric, cast(widest * above, DType::F32), high), 0);

  constexpr double kLeastInvertible = 0x1p-128;
  constexpr double kScaleOfNothing = 0.1;
  const Expr exact = cast((precise(high) - precise(low)) / levels.steps(), DType::F32);
  const Expr step = select(exact <= kLeastInvertible, kScaleOfNothing, exact);
  // Where the scale has to be raised, the range is stretched with it, and the zero stays.
  constexpr double kLeastScale = 6.1e-5;
  const Expr fromLow = precise(low) / precise(step);
  const Expr fromHigh = precise(high) / precise(step);
  const Expr isLowNearer =
      std::abs(levels.min) + abs(fromLow) < std::abs(levels.max) + abs(fromHigh);
  const Expr zero = select(isSymmetric, (levels.min + levels.max) / 2,
                           select(isLowNearer, levels.min - fromLow, levels.max - fromHigh));
  return {maximum(step, kLeastScale), round(clamp(zero, levels.min, levels.max))};
}

constexpr auto kObserverState =
    std::to_array<std::string_view>({"running_min", "running_max", "scale", "zero_point"});

/// Gives the rounded values, their mask, and then what each of `kObserverState` becomes.
Tensors observeAndRound(const Call& call) {
  const Tensor x = call.self();
  const bool isPerChannel = call.flag("per_row_fake_quant");
  const Blocks blocks =
      isPerChannel ? Blocks::channels(x, call.integer("ch_axis")) : Blocks::whole(x);
  if (call.tensor("running_min").numel() == 0) {
    throw Unsupported("its observer has seen nothing; call the model once before exporting it");
  }
  const auto averaged = [&](std::string_view name, Op combine) {
    const Tensor old = call.tensor(name);
    const Tensor seen = convert(reshape(blocks.reduce(combine, x), old.shape), DType::F32);
    return map({convert(old, DType::F32), seen}, [&](const Scalars& e) {
      const Expr moved = e[0] + call.real("averaging_const") * (e[1] - e[0]);
      const Expr isUnset = eq(abs(e[0]), identityOf(Op::Min, DType::F32));
      return cast(select(isSet(call, "observer_on"), select(isUnset, e[1], moved), e[0]),
                  old.dtype);
    });
  };
  const Tensor low = averaged("running_min", Op::Min);
  const Tensor high = averaged("running_max", Op::Max);

  const auto chosen = [&](std::string_view name, Expr Choice::* part) {
    const Tensor old = call.tensor(name);
    return map({old, reshape(low, old.shape), reshape(high, old.shape)}, [&](const Scalars& e) {
      const Choice choice = chooseForRange(cast(e[1], DType::F32), cast(e[2], DType::F32),
                                           levelsOf(call), call.flag("symmetric_quant"));
      return select(isSet(call, "fake_quant_on"), cast(choice.*part, old.dtype), e[0]);
    });
  };
  const Tensor scale = chosen("scale", &Choice::scale);
  const Tensor zero = chosen("zero_point", &Choice::zero);
  const Tensors rounded = isPerChannel ? perChannel(call, call.integer("ch_axis"), scale, zero)
                                       : perTensor(call, scale, zero);
  return concat(switchedBy(call, "fake_quant_on", rounded), {low, high, scale, zero});
}

/// Writes the observer's state, and keeps the first `count` results.
Lowering observingInPlace(size_t count) {
  return [=](const Call& call) {
    const Tensors results = observeAndRound(call);
    for (size_t next = 2; const std::string_view name : kObserverState) {
      call.builder().write(call.tensor(name), results[next++]);
    }
    return sliceOf(results, 0, count);
  };
}

void addObservers(OperatorTable& ops) {
  const auto declare = [](std::string_view name) {
    return fmt::format(
        "{} (self, observer_on, fake_quant_on, running_min, running_max, scale, zero_point, "
        "averaging_const, quant_min, quant_max, ch_axis, per_row_fake_quant=False, "
        "symmetric_quant=False)",
        name);
  };
  ops.add(declare("fused_moving_avg_obs_fake_quant"), observingInPlace(1));
  ops.add(declare("_fused_moving_avg_obs_fq_helper"), observingInPlace(2));
  ops.add(declare("_fused_moving_avg_obs_fq_helper_functional"), observeAndRound);
}

}  // namespace

void addFakeQuantizationOperators(OperatorTable& ops) {
  ops.add(
      "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams (self, "
      "scale, zero_point, quant_min, quant_max)",
      [](const Call& c) { return perTensor(c)[0]; });
  ops.add(
      "fake_quantize_per_tensor_affine_cachemask (self, scale, zero_point, quant_min, quant_max)",
      [](const Call& c) { return perTensor(c); });
  ops.add(
      "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams (self, scale, zero_point, "
      "fake_quant_enabled, quant_min, quant_max)",
      [](const Call& c) { return switchedBy(c, "fake_quant_enabled", perTensor(c)); });
  ops.add(
      "_fake_quantize_learnable_per_tensor_affine (self, scale, zero_point, quant_min, quant_max, "
      "grad_factor=1.0)",
      [](const Call& c) { return perTensor(c, c.tensor("scale"), learntZero(c))[0]; });
  ops.add("fake_quantize_per_channel_affine (self, scale, zero_point, axis, quant_min, quant_max)",
          [](const Call& c) { return perChannel(c)[0]; });
  ops.add(
      "fake_quantize_per_channel_affine_cachemask (self, scale, zero_point, axis, quant_min, "
      "quant_max)",
      [](const Call& c) { return perChannel(c); });
  ops.add(
      "_fake_quantize_learnable_per_channel_affine (self, scale, zero_point, axis, quant_min, "
      "quant_max, grad_factor=1.0)",
      [](const Call& c) {
        return perChannel(c, c.integer("axis"), c.tensor("scale"), learntZero(c))[0];
      });
  ops.add(
      "quantized_decomposed::fake_quant_per_channel (input, scales, zero_points, axis, quant_min, "
      "quant_max)",
      [](const Call& c) {
        return perChannel(c, c.integer("axis"), c.tensor("scales"),
                          convert(c.tensor("zero_points"), DType::I32))[0];
      });
  addObservers(ops);
}

}  // namespace aotc::lowering
