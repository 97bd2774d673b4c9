// Normalizations within each sample, and softmax.
#include "lowering/ops/norms.h"

#include <cmath>
#include <limits>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Axes normalizedAxes(const Call& call) {
  const Tensor x = call.tensor("input");
  const Shape shape = call.sizes("normalized_shape");
  const int first = x.rank() - static_cast<int>(shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    call.builder().require(equal(x.shape.at(first + d), shape[d]),
                           "the input has a size of {0} where the norm has {1}", x.shape[first + d],
                           shape[d]);
  }
  return Axes::from(x, first);
}

/// The result, and with it the statistics if the overload gives them.
Results withStatistics(const Call& call, const Tensor& result, const Standardized& from) {
  if (call.node().results.size() == 1) return result;
  return {result, asTraced(call, from.mean, 1), asTraced(call, from.inverseDeviation, 2)};
}

Results layerNorm(const Call& call) {
  const Standardized found =
      standardize(call.self(), normalizedAxes(call), call.scalar("eps", DType::F64));
  return withStatistics(call, affine(call, found.result, false), found);
}

/// `x` as [batch, group, channel in the group, ...].
Tensor grouped(const Call& call, const Tensor& x) {
  const Sym groups = call.size(call.has("group") ? "group" : "num_groups");
  return reshape(x, inserted(with(x.shape, 1, floorDiv(x.size(1), groups)), 1, groups));
}

Results groupNorm(const Call& call) {
  const Tensor x = call.self();
  const Tensor split = grouped(call, x);
  const Standardized found =
      standardize(split, Axes::from(split, 2), call.scalar("eps", DType::F64));
  return withStatistics(call, affine(call, reshape(found.result, x.shape), true), found);
}

Tensor rmsNorm(const Call& call) {
  const Tensor x = call.self();
  const DType dtype = mathType(x.dtype);
  const double epsilon = dtype == DType::F32 ? std::numeric_limits<float>::epsilon()
                                             : std::numeric_limits<double>::epsilon();
  const Tensor scale = inverseDeviation(
      normalizedAxes(call).mean([&](const Index& i) { return widen(x(i)) * widen(x(i)); }),
      call.has("eps") ? call.scalar("eps", dtype) : constant(dtype, epsilon));
  return affine(call, map({x, scale}, [](const Scalars& e) { return widen(e[0]) * e[1]; }), false);
}

Results weightNorm(const Call& call) {
  const Tensor v = call.self();
  const int64_t dim = call.integer("dim");
  const Axes axes = dim == -1 ? Axes::from(v, 0) : allBut(v, dim);
  const Tensor squares =
      axes.reduce(Op::Add, [&](const Index& i) { return widen(v(i)) * widen(v(i)); });
  const Tensor norm = map({squares}, [](const Scalars& x) { return sqrt(x[0]); });
  const Tensor result = map({v, call.tensor("g"), norm}, [&](const Scalars& x) {
    return cast(widen(x[0]) * (cast(x[1], norm.dtype) / x[2]), v.dtype);
  });
  if (call.node().results.size() == 1) return result;
  return {result, asTraced(call, norm, 1)};
}

/// The gradients of a norm over `axes` of `x`. `weight` broadcasts to `x`, along `shared`.
Results normBackward(const Call& call, const Tensor& gradient, const Tensor& x, const Axes& axes,
                     const std::optional<Tensor>& weight, const Axes& shared,
                     const Shape& weightShape) {
  const DType dtype = mathType(x.dtype);
  const auto scaled = [&](const Index& i) {
    return weight ? widen(gradient(i)) * cast(weight->broadcast(i), dtype) : widen(gradient(i));
  };
  const Tensor meanScaled = axes.mean(scaled);
  const Tensor mean = reshape(convert(call.tensor("mean"), dtype), meanScaled.shape);
  const Tensor inverse = reshape(convert(call.tensor("rstd"), dtype), meanScaled.shape);
  const auto standard = [&](const Index& i) {
    return (widen(x(i)) - mean.broadcast(i)) * inverse.broadcast(i);
  };
  const Tensor along = axes.mean([&](const Index& i) { return scaled(i) * standard(i); });
  const Tensor ofInput = call.builder().compute(x.shape, [&](const Index& i) {
    const Expr centered = scaled(i) - meanScaled.broadcast(i) - standard(i) * along.broadcast(i);
    return cast(centered * inverse.broadcast(i), x.dtype);
  });
  const auto total = [&](const ElementFn& element) {
    return reshape(convert(shared.reduce(Op::Add, element), weight ? weight->dtype : x.dtype),
                   weightShape);
  };
  return wanted(call, {reshape(ofInput, call.tensor("input").shape),
                       total([&](const Index& i) { return widen(gradient(i)) * standard(i); }),
                       total([&](const Index& i) { return widen(gradient(i)); })});
}

Results layerNormBackward(const Call& call) {
  const Tensor x = call.tensor("input");
  const Shape shape = call.sizes("normalized_shape");
  const Order rows = rowMajor(x.shape.size() - shape.size());
  return normBackward(call, call.tensor("grad_out"), x, normalizedAxes(call),
                      call.optionalTensor("weight"), Axes(x, {rows.begin(), rows.end()}), shape);
}

Results groupNormBackward(const Call& call) {
  const Shape flat = {call.size("N"), call.size("C"), call.size("HxW")};
  const Tensor x = grouped(call, reshape(call.tensor("input"), flat));
  std::optional<Tensor> weight = call.optionalTensor("weight");
  if (weight) weight = reshape(*weight, {x.size(1), x.size(2), 1});
  return normBackward(call, reshape(call.tensor("grad_out"), x.shape), x, Axes::from(x, 2), weight,
                      Axes(x, {0, 3}), {flat[1]});
}

Lowering softmaxBackward(Softmax kind) {
  return [=](const Call& call) {
    const Tensor gradient = call.self();
    const Tensor y = call.tensor("output");
    const Tensor sum = Axes(y, {call.integer("dim")}).reduce(Op::Add, [&](const Index& i) {
      return kind == Softmax::Log ? widen(gradient(i)) : widen(gradient(i)) * widen(y(i));
    });
    return map({gradient, y, sum}, [&](const Scalars& x) {
      return cast(kind == Softmax::Log ? widen(x[0]) - exp(widen(x[1])) * x[2]
                                       : (widen(x[0]) - x[2]) * widen(x[1]),
                  call.traced().dtype);
    });
  };
}

Lowering softmaxOf(Softmax kind) {
  return [=](const Call& call) {
    const DType dtype = call.flag("half_to_float") ? DType::F32 : call.dtypeOr(call.self().dtype);
    if (!isFloat(dtype)) throw Unsupported("it takes floats, not {}", name(dtype));
    return softmax(convert(call.self(), dtype), call.integer("dim"), kind);
  };
}

}  // namespace

Tensor softmax(const Tensor& x, int64_t dim, Softmax kind) {
  const Axes axes(x, {dim});
  const Tensor peak = axes.reduce(Op::Max, [&](const Index& i) { return widen(x(i)); });
  const auto shifted = [&](const Index& i) { return widen(x(i)) - peak.broadcast(i); };
  const Tensor sum = axes.reduce(Op::Add, [&](const Index& i) { return exp(shifted(i)); });
  const Tensor factor =
      map({sum}, [&](const Scalars& s) { return kind == Softmax::Log ? log(s[0]) : 1 / s[0]; });
  return x.builder->compute(x.shape, [&](const Index& i) {
    if (kind == Softmax::Log) return cast(shifted(i) - factor.broadcast(i), x.dtype);
    const Expr share = exp(shifted(i)) * factor.broadcast(i);
    return cast(kind == Softmax::Safe ? select(eq(peak.broadcast(i), -HUGE_VAL), 0, share) : share,
                x.dtype);
  });
}

Axes allBut(const Tensor& x, int64_t dim) {
  std::vector<int64_t> others;
  for (int d = 0; d < x.rank(); ++d) {
    if (d != x.axis(dim)) others.push_back(d);
  }
  return {x, others};
}

Standardized standardize(const Tensor& x, const Axes& axes, const Expr& eps) {
  const Moments found = moments(x, axes, mathType(x.dtype));
  const Tensor scale = inverseDeviation(found.variance, cast(eps, found.variance.dtype));
  return {map({x, found.mean, scale}, [](const Scalars& e) { return (widen(e[0]) - e[1]) * e[2]; }),
          found.mean, found.variance, scale};
}

Tensor inverseDeviation(const Tensor& variance, const Expr& eps) {
  return map({variance}, [&](const Scalars& v) { return 1 / sqrt(cast(v[0], eps.dtype()) + eps); });
}

Tensor affine(const Call& call, const Tensor& x, bool byChannel) {
  const auto element = [&](std::string_view name, const Index& i) {
    const Tensor part = call.tensor(name);
    if (!byChannel) return cast(part.broadcast(i), x.dtype);
    call.builder().require(equal(part.numel(), x.size(1)), "{0} weights do not suit {1} channels",
                           part.numel(), x.size(1));
    return cast(part(unflatten(i.at(1), part.shape)), x.dtype);
  };
  return call.builder().compute(x.shape, [&](const Index& i) {
    Expr y = x(i);
    if (call.has("weight")) y = y * element("weight", i);
    if (call.has("bias")) y = y + element("bias", i);
    return cast(y, call.self().dtype);
  });
}

Tensor asTraced(const Call& call, const Tensor& x, size_t result) {
  const Tensor traced = call.builder().tensor(call.node().results.at(result));
  return reshape(convert(x, traced.dtype), traced.shape);
}

Tensor unusedResult(const Call& call, size_t result) {
  const Tensor traced = call.builder().tensor(call.node().results.at(result));
  return call.builder().compute(traced.shape,
                                [&](const Index&) { return constant(traced.dtype, 0); });
}

Results wanted(const Call& call, const Tensors& gradients) {
  // Export sometimes records a gradient that was not asked for.
  if (call.node().results.size() == gradients.size()) return gradients;
  const auto& mask = call.arg("output_mask").get<Arg::List>();
  Tensors chosen;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (mask.at(i).get<bool>()) chosen.push_back(gradients[i]);
  }
  return chosen;
}

void addNormOperators(OperatorTable& ops) {
  ops.add({"layer_norm (input, normalized_shape, weight=None, bias=None, eps=1e-05, "
           "cudnn_enable=True)",
           "native_layer_norm (input, normalized_shape, weight, bias, eps)"},
          layerNorm);
  ops.add(
      "native_layer_norm_backward (grad_out, input, normalized_shape, mean, rstd, weight, bias, "
      "output_mask)",
      layerNormBackward);
  ops.add({"group_norm (input, num_groups, weight=None, bias=None, eps=1e-05, cudnn_enabled=True)",
           "native_group_norm (input, weight, bias, N, C, HxW, group, eps)"},
          groupNorm);
  ops.add(
      "native_group_norm_backward (grad_out, input, mean, rstd, weight, N, C, HxW, group, "
      "output_mask)",
      groupNormBackward);
  ops.add("rms_norm (input, normalized_shape, weight=None, eps=None)", rmsNorm);
  ops.add("_weight_norm _weight_norm_interface (v, g, dim=0)", weightNorm);
  ops.add({"softmax.int special_softmax (self, dim, dtype=None)",
           "_softmax (self, dim, half_to_float)"},
          softmaxOf(Softmax::Plain));
  ops.add({"log_softmax.int special_log_softmax (self, dim, dtype=None)",
           "_log_softmax (self, dim, half_to_float)"},
          softmaxOf(Softmax::Log));
  ops.add("_safe_softmax (self, dim, dtype=None)", softmaxOf(Softmax::Safe));
  ops.add("_softmax_backward_data (grad_output, output, dim, input_dtype)",
          softmaxBackward(Softmax::Plain));
  ops.add("_log_softmax_backward_data (grad_output, output, dim, input_dtype)",
          softmaxBackward(Softmax::Log));
}

}  // namespace aotc::lowering
