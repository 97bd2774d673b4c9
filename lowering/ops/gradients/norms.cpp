// The gradients of batch norm and weight norm.
#include "lowering/ops/norms.h"

#include "lowering/ops/elementwise.h"
#include "lowering/ops/gradients/operators.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::gradients {
namespace {

Results ofBatchNorm(const Call& call) {
  const Tensor gradient = call.self();
  const Tensor x = call.tensor("input");
  const DType dtype = mathType(x.dtype);
  const auto perChannel = [&](std::string_view name) {
    return reshape(convert(call.tensor(name), dtype), with(Shape(x.rank(), 1), 1, x.size(1)));
  };
  const bool trains = call.flag("train") || call.flag("update");
  const Tensor mean = perChannel(trains ? "save_mean" : "running_mean");
  // Whichever name it has, it holds the inverse of the deviation.
  const Tensor inverse =
      trains ? perChannel(call.has("save_var") ? "save_var" : "save_invstd")
             : inverseDeviation(perChannel("running_var"), call.scalar("eps", dtype));
  const Tensor scale = call.has("weight") ? map({inverse, perChannel("weight")},
                                                [](const Scalars& e) { return e[0] * e[1]; })
                                          : inverse;
  const auto standard = [&](const Index& i) {
    return (widen(x(i)) - mean.broadcast(i)) * inverse.broadcast(i);
  };
  const Axes batch = allBut(x, 1);
  const Tensor ofBias = batch.reduce(Op::Add, [&](const Index& i) { return widen(gradient(i)); });
  const Tensor ofWeight =
      batch.reduce(Op::Add, [&](const Index& i) { return widen(gradient(i)) * standard(i); });
  const Tensor ofInput = call.builder().compute(x.shape, [&](const Index& i) {
    const Expr throughStatistics = (ofBias.broadcast(i) + standard(i) * ofWeight.broadcast(i)) *
                                   (1 / cast(indexValue(batch.count()), dtype));
    const Expr own = widen(gradient(i));
    return cast((trains ? own - throughStatistics : own) * scale.broadcast(i), x.dtype);
  });
  const DType parameters = call.optionalTensor("weight").value_or(x).dtype;
  return wanted(call, {ofInput, batch.finish(convert(ofWeight, parameters), false),
                       batch.finish(convert(ofBias, parameters), false)});
}

Results ofWeightNorm(const Call& call) {
  const Tensor gradient = call.self();
  const Tensor v = call.tensor("saved_v");
  const Tensor g = call.tensor("saved_g");
  const Tensor along = allBut(v, call.integer("dim")).reduce(Op::Add, [&](const Index& i) {
    return widen(gradient(i)) * widen(v(i));
  });
  const Tensor norms = reshape(convert(call.tensor("saved_norms"), along.dtype), along.shape);
  const Tensor ofLength = map({along, norms}, [](const Scalars& e) { return e[0] / e[1]; });
  const Tensor ofDirection =
      map({gradient, v, reshape(g, along.shape), norms, ofLength}, [&](const Scalars& e) {
        return cast((widen(e[0]) - widen(e[1]) * (e[4] / e[3])) * (widen(e[2]) / e[3]), v.dtype);
      });
  return {ofDirection, reshape(convert(ofLength, g.dtype), g.shape)};
}

}  // namespace

void addNormOperators(OperatorTable& ops) {
  ops.add({"native_batch_norm_backward (grad_out, input, weight, running_mean, running_var, "
           "save_mean, save_invstd, train, eps, output_mask)",
           "batch_norm_backward (grad_out, input, weight, running_mean, running_var, save_mean, "
           "save_var, update, eps, output_mask, reserve)"},
          ofBatchNorm);
  ops.add("_weight_norm_interface_backward (grad_w, saved_v, saved_g, saved_norms, dim)",
          ofWeightNorm);
}

}  // namespace aotc::lowering::gradients
