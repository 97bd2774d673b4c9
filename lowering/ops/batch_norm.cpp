// Batch and instance norms, which keep running statistics.
#include "lowering/ops/elementwise.h"
#include "lowering/ops/norms.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// A scale and a shift for each channel, which a convolution before them can take in.
Tensor withRunningStatistics(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.self();
  const DType dtype = mathType(x.dtype);
  const auto part = [&](std::string_view name, double fallback, const Index& i) {
    if (!call.has(name)) return constant(dtype, fallback);
    const Tensor given = call.tensor(name);
    builder.require(equal(given.numel(), x.size(1)), "a norm of {0} channels was given {1}",
                    given.numel(), x.size(1));
    return cast(given(unflatten(i[0], given.shape)), dtype);
  };
  if (!call.has("running_mean") || !call.has("running_var")) {
    throw Unsupported("it needs running statistics unless it is training");
  }
  const Tensor scale = builder.compute({x.size(1)}, [&](const Index& i) {
    return 1 / sqrt(part("running_var", 1, i) + call.scalar("eps", dtype)) * part("weight", 1, i);
  });
  const Tensor shift = builder.compute(scale.shape, [&](const Index& i) {
    return part("bias", 0, i) - part("running_mean", 0, i) * scale(i);
  });
  const Tensor scaled =
      builder.compute(x.shape, [&](const Index& i) { return widen(x(i)) * scale({i[1]}); });
  return builder.compute(x.shape,
                         [&](const Index& i) { return cast(scaled(i) + shift({i[1]}), x.dtype); });
}

/// A running statistic, moved toward the mean over the batch of `found` times `correction`.
Tensor updated(const Call& call, const Tensor& running, const Tensor& found,
               const Expr& correction) {
  const Axes batch = allBut(found, 1);
  const Tensor mean = batch.finish(batch.mean([&](const Index& i) { return found(i); }), false);
  const Expr momentum = call.scalar("momentum", found.dtype);
  return map({running, mean}, [&](const Scalars& x) {
    const Expr moved = x[1] * correction * momentum + cast(x[0], found.dtype) * (1 - momentum);
    // An empty input has no statistics to move toward.
    return select(condition(equal(call.self().numel(), 0)), x[0], cast(moved, running.dtype));
  });
}

/// Normalizes over `axes` if it trains, and otherwise by the running statistics. Functional
/// overloads give the new statistics as their last two results, and the others write them.
Results normalize(const Call& call, const Axes& axes, bool trains) {
  const bool functional = call.node().op().find("_functional") != std::string::npos;
  const size_t saved = call.node().results.size() - (functional ? 2 : 0);
  Tensors results;
  Tensors statistics;
  if (trains) {
    const Standardized found = standardize(call.self(), axes, call.scalar("eps", DType::F64));
    results = {affine(call, found.result, true)};
    if (saved > 1) {
      results.push_back(asTraced(call, found.mean, 1));
      results.push_back(asTraced(call, found.inverseDeviation, 2));
    }
    const Expr count = cast(indexValue(axes.count()), found.mean.dtype);
    for (const auto& [name, value, correction] :
         {std::tuple{"running_mean", found.mean, constant(count.dtype(), 1)},
          {"running_var", found.variance, count / (count - 1)}}) {
      if (!call.has(name)) continue;
      statistics.push_back(updated(call, call.tensor(name), value, correction));
      if (!functional) call.builder().write(call.tensor(name), statistics.back());
    }
  } else {
    results = {withRunningStatistics(call)};
    statistics = {clone(call.tensor("running_mean")), clone(call.tensor("running_var"))};
  }
  while (results.size() < saved) results.push_back(unusedResult(call, results.size()));
  return functional ? concat(results, statistics) : results;
}

/// Python checks this for the example only.
void requireSpread(const Call& call, const Axes& axes) {
  if (axes.count().constant()) return;
  call.builder().require(negate(equal(axes.count(), 1)),
                         "training a norm needs more than one value for each channel");
}

Lowering batchNorm(std::optional<bool> alwaysTrains) {
  return [=](const Call& call) -> Results {
    // Eager lets an empty input have any rank.
    if (call.self().shape == Shape{0} && call.node().results.size() == 1) return clone(call.self());
    const Axes axes = allBut(call.self(), 1);
    const bool trains = alwaysTrains.value_or(call.flag("training"));
    if (trains) requireSpread(call, axes);
    return normalize(call, axes, trains);
  };
}

}  // namespace

void addBatchNormOperators(OperatorTable& ops) {
  ops.add({"batch_norm (input, weight, bias, running_mean, running_var, training, momentum, eps, "
           "cudnn_enabled)",
           "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional (input, "
           "weight, bias, running_mean, running_var, training, momentum, eps)",
           "_native_batch_norm_legit.no_stats (input, weight, bias, training, momentum, eps)"},
          batchNorm(std::nullopt));
  constexpr std::string_view kParameters =
      "(input, weight, bias, running_mean, running_var, momentum, eps)";
  ops.add(fmt::format("_native_batch_norm_legit_no_training _batch_norm_no_update {}", kParameters),
          batchNorm(false));
  ops.add(fmt::format("_batch_norm_with_update _batch_norm_with_update_functional {}", kParameters),
          batchNorm(true));
  ops.add(
      "instance_norm (input, weight, bias, running_mean, running_var, use_input_stats, momentum, "
      "eps, cudnn_enabled)",
      [](const Call& c) {
        const Axes axes = Axes::from(c.self(), 2);
        if (c.flag("use_input_stats")) requireSpread(c, axes);
        return normalize(c, axes, c.flag("use_input_stats"));
      });
}

}  // namespace aotc::lowering
