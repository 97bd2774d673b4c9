// Normalizations and softmax.
#include "lowering/ops/norms.h"

#include <cmath>
#include <limits>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Tensor inverseDeviation(const Tensor& variance, const Expr& eps) {
  return map({variance}, [&](const Scalars& v) { return 1 / sqrt(cast(v[0], eps.dtype()) + eps); });
}

/// `x` times the call's weight plus its bias, where it has them. `own` maps an index of `x` to
/// theirs.
Tensor affine(const Call& call, const Tensor& x, const std::function<Index(const Index&)>& own) {
  return call.builder().compute(x.shape, [&](const Index& i) {
    Expr y = x(i);
    if (call.has("weight")) y = y * cast(call.tensor("weight").broadcast(own(i)), x.dtype);
    if (call.has("bias")) y = y + cast(call.tensor("bias").broadcast(own(i)), x.dtype);
    return cast(y, call.self().dtype);
  });
}

Index same(const Index& index) { return index; }
Index channel(const Index& index) { return {index.at(1)}; }

struct Standardized {
  Tensor result;
  Tensor mean;
  Tensor inverseDeviation;
};

Standardized standardize(const Call& call, const Tensor& x, const Axes& axes) {
  const Moments found = moments(x, axes);
  const Tensor scale = inverseDeviation(found.variance, call.scalar("eps", found.variance.dtype));
  return {map({x, found.mean, scale}, [](const Scalars& e) { return (widen(e[0]) - e[1]) * e[2]; }),
          found.mean, scale};
}

Axes normalizedAxes(const Call& call) {
  const Tensor x = call.self();
  return Axes::from(x, x.rank() - static_cast<int>(call.sizes("normalized_shape").size()));
}

/// The result, and with it the statistics if the overload gives them.
Results withStatistics(const Call& call, const Tensor& result, const Standardized& from) {
  if (call.node().results.size() == 1) return result;
  const auto like = [&](const Tensor& statistic, size_t position) {
    const ir::Tensor traced = call.traced(position);
    return reshape(convert(statistic, traced.dtype), traced.shape);
  };
  return {result, like(from.mean, 1), like(from.inverseDeviation, 2)};
}

Results layerNorm(const Call& call) {
  const Standardized found = standardize(call, call.self(), normalizedAxes(call));
  return withStatistics(call, affine(call, found.result, same), found);
}

Results groupNorm(const Call& call) {
  const Tensor x = call.self();
  const Sym groups = call.size(call.has("group") ? "group" : "num_groups");
  const Shape grouped = inserted(with(x.shape, 1, floorDiv(x.size(1), groups)), 1, groups);
  const Tensor split = reshape(x, grouped);
  const Standardized found = standardize(call, split, Axes::from(split, 2));
  return withStatistics(call, affine(call, reshape(found.result, x.shape), channel), found);
}

/// A scale and a shift for each channel, which a convolution before them can take in.
Results batchNorm(const Call& call) {
  if (call.flag("training")) {
    throw Unsupported("batch norm is in training mode; call model.eval() before exporting");
  }
  Builder& builder = call.builder();
  const Tensor x = call.self();
  const DType dtype = mathType(x.dtype);
  const auto part = [&](std::string_view name, double fallback, const Index& i) {
    return call.has(name) ? cast(call.tensor(name)(i), dtype) : constant(dtype, fallback);
  };
  const Tensor inverse = inverseDeviation(call.tensor("running_var"), call.scalar("eps", dtype));
  const Tensor scale = builder.compute(
      inverse.shape, [&](const Index& i) { return inverse(i) * part("weight", 1, i); });
  const Tensor shift = builder.compute(inverse.shape, [&](const Index& i) {
    return part("bias", 0, i) - part("running_mean", 0, i) * scale(i);
  });
  const Tensor scaled =
      builder.compute(x.shape, [&](const Index& i) { return widen(x(i)) * scale(channel(i)); });
  Tensors results = {builder.compute(
      x.shape, [&](const Index& i) { return cast(scaled(i) + shift(channel(i)), x.dtype); })};
  // The statistics that training would save are empty.
  for (size_t i = 1; i < call.node().results.size(); ++i) {
    const ir::Tensor traced = call.traced(i);
    results.push_back(
        builder.compute(traced.shape, [&](const Index&) { return constant(traced.dtype, 0); }));
  }
  return results;
}

Tensor rmsNorm(const Call& call) {
  const Tensor x = call.self();
  const DType dtype = mathType(x.dtype);
  const double epsilon = dtype == DType::F32 ? std::numeric_limits<float>::epsilon()
                                             : std::numeric_limits<double>::epsilon();
  const Tensor scale = inverseDeviation(
      normalizedAxes(call).mean([&](const Index& i) { return widen(x(i)) * widen(x(i)); }),
      call.has("eps") ? call.scalar("eps", dtype) : constant(dtype, epsilon));
  return affine(call, map({x, scale}, [](const Scalars& e) { return widen(e[0]) * e[1]; }), same);
}

Lowering softmaxOf(Softmax kind) {
  return [=](const Call& call) {
    const DType dtype = call.flag("half_to_float") ? DType::F32 : call.dtypeOr(call.self().dtype);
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

void addNormOperators(OperatorTable& ops) {
  ops.add({"layer_norm (input, normalized_shape, weight=None, bias=None, eps=1e-05, "
           "cudnn_enable=True)",
           "native_layer_norm (input, normalized_shape, weight, bias, eps)"},
          layerNorm);
  ops.add({"group_norm (input, num_groups, weight=None, bias=None, eps=1e-05, cudnn_enabled=True)",
           "native_group_norm (input, weight, bias, N, C, HxW, group, eps)"},
          groupNorm);
  ops.add({"batch_norm (input, weight, bias, running_mean, running_var, training, momentum, eps, "
           "cudnn_enabled)",
           "_native_batch_norm_legit_no_training (input, weight, bias, running_mean, running_var, "
           "momentum, eps)"},
          batchNorm);
  ops.add("rms_norm (input, normalized_shape, weight=None, eps=None)", rmsNorm);
  ops.add({"softmax.int (self, dim, dtype=None)", "_softmax (self, dim, half_to_float)"},
          softmaxOf(Softmax::Plain));
  ops.add({"log_softmax.int (self, dim, dtype=None)", "_log_softmax (self, dim, half_to_float)"},
          softmaxOf(Softmax::Log));
  ops.add("_safe_softmax (self, dim, dtype=None)", softmaxOf(Softmax::Safe));
}

}  // namespace aotc::lowering
