// The gradients of loss functions.
#include "lowering/ops/activations.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/gradients/operators.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::gradients {
namespace {

/// ATen numbers the reductions none, mean and sum.
bool averages(const Call& call) { return call.integer("reduction") == 1; }

/// The gradient of each of the losses that were reduced, widened. A mean divided by `count`.
Tensor ofEachLoss(const Call& call, const Expr& count) {
  const DType dtype = mathType(call.tensor("self").dtype);
  return map({call.self()}, [&](const Scalars& g) {
    return averages(call) ? cast(g[0], dtype) / cast(count, dtype) : cast(g[0], dtype);
  });
}

/// Declares the gradient of a loss of each element. `slope` gets the input and the target.
void addLoss(OperatorTable& ops, std::string_view declaration,
             const std::function<Expr(const Call&, const Expr&, const Expr&)>& slope) {
  ops.add(declaration, [=](const Call& call) {
    const Tensor x = call.tensor("self");
    const Tensor weight =
        call.optionalTensor("weight").value_or(call.builder().number(ir::indexValue(1)));
    return map({x, call.tensor("target"), ofEachLoss(call, indexValue(x.numel())), weight},
               [&](Scalars e) {
                 for (Expr& element : e) element = cast(element, mathType(x.dtype));
                 return cast(slope(call, e[0], e[1]) * e[2] * e[3], x.dtype);
               });
  });
}

/// A call's scores as [sample, class, position].
class Scores {
 public:
  explicit Scores(const Call& call) : call_(call), given_(call.tensor("self")) {
    const Shape shape = given_.rank() < 2 ? Shape{1, given_.numel()} : given_.shape;
    x = reshape(convert(given_, mathType(given_.dtype)),
                {shape[0], shape[1], product(sliceOf(shape, 2, shape.size()))});
  }

  Sym classes() const { return x.size(1); }
  /// A tensor that has one element for each set of scores, or one for all, with this rank.
  Tensor perSample(const Tensor& values) const {
    const Shape shape = with(x.shape, 1, 1);
    return values.numel() == 1 ? expand(reshape(values, {}), shape) : reshape(values, shape);
  }
  /// `use` of a label, after checking that, times the weight of its class.
  Expr weighted(const Expr& label, const std::function<Expr(const Sym&)>& use) const {
    return call_.builder().lookup(label, classes(), false, [&](const Sym& k) {
      if (!call_.has("weight")) return use(k);
      return use(k) * cast(reshape(call_.tensor("weight"), {classes()})({k}), x.dtype);
    });
  }
  /// The gradient, in the shape and dtype of the call's scores.
  Tensor result(const ElementFn& element) const {
    return reshape(convert(call_.builder().compute(x.shape, element), given_.dtype), given_.shape);
  }

  Tensor x;

 private:
  const Call& call_;
  Tensor given_;
};

Tensor ofLikelihood(const Call& call) {
  const Scores scores(call);
  const Tensor labels = scores.perSample(convert(call.tensor("target"), DType::I64));
  const Tensor arriving =
      scores.perSample(ofEachLoss(call, call.scalar("total_weight", scores.x.dtype)));
  const Tensor atLabel = call.builder().compute(labels.shape, [&](const Index& i) {
    return apply(Op::If,
                 {eq(labels(i), indexValue(call.size("ignore_index"))), constant(scores.x.dtype, 0),
                  scores.weighted(labels(i), [&](const Sym&) { return -arriving(i); })});
  });
  return scores.result([&](const Index& i) {
    return select(eq(labels.broadcast(i), indexValue(i[1])), atLabel.broadcast(i), 0);
  });
}

/// The gradient of each hinge of a margin loss, which is a mean over the classes.
Tensor ofEachHinge(const Call& call, const Scores& scores) {
  return map(
      {scores.perSample(ofEachLoss(call, indexValue(scores.x.size(0))))},
      [&](const Scalars& g) { return g[0] / cast(indexValue(scores.classes()), g[0].dtype()); });
}

Tensor ofMultiMargin(const Call& call) {
  const Scores scores(call);
  const Tensor& x = scores.x;
  const Tensor labels = scores.perSample(call.tensor("target"));
  const Tensor slopes = call.builder().compute(x.shape, [&](const Index& i) {
    return scores.weighted(labels.broadcast(i), [&](const Sym& label) {
      const Expr gap = call.real("margin") - x(with(i, 1, label)) + x(i);
      const Expr slope = call.real("p") == 1 ? constant(x.dtype, 1) : gap * 2;
      return select((gap > 0) & ~condition(equal(label, i[1])), slope, 0);
    });
  });
  const Tensor totals = Axes(x, {1}).reduce(Op::Add, slopes);
  const Tensor arriving = ofEachHinge(call, scores);
  return scores.result([&](const Index& i) {
    return select(eq(labels.broadcast(i), indexValue(i[1])), -totals.broadcast(i), slopes(i)) *
           arriving.broadcast(i);
  });
}

Tensor ofMultiLabelMargin(const Call& call) {
  const Scores scores(call);
  const Tensor& x = scores.x;
  const Tensor labels = reshape(call.tensor("target"), x.shape);
  // A sample's labels end at the first negative one, and may repeat.
  const Tensor listed =
      scan(labels, 1, DType::Bool, ir::condition(1),
           [&](const Index& i, const Expr& all) { return all & (labels(i) >= 0); });
  const auto sumOverClasses = [&](const Index& i, const ElementFn& term) {
    return reduce(Op::Add, {scores.classes()},
                  [&](const Index& k) { return term(with(i, 1, k[0])); });
  };
  const Tensor mentions = call.builder().compute(x.shape, [&](const Index& i) {
    return sumOverClasses(i, [&](const Index& k) {
      const Expr label =
          call.builder().check(~listed(k) | (labels(k) < indexValue(scores.classes())), labels(k),
                               "a label is not one of the classes");
      return cast(listed(k) & eq(label, indexValue(i[1])), x.dtype);
    });
  });
  const auto hinges = [&](const Index& right, const Index& wrong) {
    return select(eq(mentions(wrong), 0) & (1 - x(right) + x(wrong) > 0), mentions(right), 0);
  };
  const Tensor arriving = ofEachHinge(call, scores);
  return scores.result([&](const Index& i) {
    return sumOverClasses(i, [&](const Index& k) { return hinges(k, i) - hinges(i, k); }) *
           arriving.broadcast(i);
  });
}

}  // namespace

void addLossOperators(OperatorTable& ops) {
  addLoss(ops, "mse_loss_backward (grad_output, self, target, reduction)",
          [](const Call&, const Expr& x, const Expr& target) { return (x - target) * 2; });
  addLoss(ops, "smooth_l1_loss_backward (grad_output, self, target, reduction, beta)",
          [](const Call& c, const Expr& x, const Expr& target) {
            return clamp((x - target) / c.real("beta"), -1, 1);
          });
  addLoss(ops, "huber_loss_backward (grad_output, self, target, reduction, delta)",
          [](const Call& c, const Expr& x, const Expr& target) {
            return clamp(x - target, -c.real("delta"), c.real("delta"));
          });
  addLoss(ops,
          "binary_cross_entropy_backward (grad_output, self, target, weight=None, reduction=1)",
          [](const Call&, const Expr& x, const Expr& target) {
            constexpr float kLeastVariance = 1e-12F;
            return (x - target) / maximum((1 - x) * x, kLeastVariance);
          });
  addLoss(ops, "soft_margin_loss_backward (grad_output, self, target, reduction)",
          [](const Call&, const Expr& x, const Expr& target) {
            return -target * sigmoid(-target * x);
          });
  ops.add(
      "nll_loss_backward nll_loss2d_backward (grad_output, self, target, weight, reduction, "
      "ignore_index, total_weight)",
      ofLikelihood);
  ops.add(
      "multi_margin_loss_backward (grad_output, self, target, p, margin, weight=None, reduction=1)",
      ofMultiMargin);
  ops.add("multilabel_margin_loss_backward (grad_output, self, target, reduction, is_target)",
          ofMultiLabelMargin);
}

}  // namespace aotc::lowering::gradients
