// Loss functions.
#include <numbers>

#include "lowering/ops/activations.h"
#include "lowering/ops/distances.h"
#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/norms.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// Numbered as in ATen.
enum class Reduction : uint8_t { None, Mean, Sum };

Reduction reductionOf(const Call& call) {
  return static_cast<Reduction>(call.integer("reduction"));
}

Tensor total(const Tensor& x) {
  const Axes all = Axes::from(x, 0);
  return all.finish(all.reduce(Op::Add, x), false);
}

/// The call's result, from its widened `losses`. A mean divides by `weight`, or by their number.
Tensor reduced(const Call& call, const Tensor& losses, std::optional<Tensor> weight = {}) {
  if (reductionOf(call) == Reduction::None) return asTraced(call, losses, 0);
  if (reductionOf(call) == Reduction::Sum) return asTraced(call, total(losses), 0);
  if (!weight) weight = call.builder().number(indexValue(losses.numel()));
  const auto mean = [](const Scalars& x) { return x[0] / cast(x[1], x[0].dtype()); };
  return asTraced(call, map({total(losses), *weight}, mean), 0);
}

DType lossType(const Call& call) { return mathType(call.traced().dtype); }

/// Declares a loss of each element. `fn` gets the call's first `count` parameters, broadcast; one
/// that is None is 1.
void addLoss(OperatorTable& ops, std::string_view declaration, size_t count,
             const std::function<Expr(const Call&, const Scalars&)>& fn) {
  ops.add(declaration, [=](const Call& call) {
    Tensors operands;
    for (size_t i = 0; i < count; ++i) {
      operands.push_back(call.optionalTensor(call.parameters()[i].name)
                             .value_or(call.builder().number(ir::indexValue(1))));
    }
    return reduced(call, map(operands, [&](Scalars x) {
                     for (Expr& element : x) element = cast(element, lossType(call));
                     return fn(call, x);
                   }));
  });
}

void addRegressionLosses(OperatorTable& ops) {
  addLoss(ops, "mse_loss (self, target, reduction=1)", 2,
          [](const Call&, const Scalars& x) { return (x[0] - x[1]) * (x[0] - x[1]); });
  addLoss(ops, "l1_loss (self, target, reduction=1)", 2,
          [](const Call&, const Scalars& x) { return abs(x[0] - x[1]); });
  addLoss(ops, "smooth_l1_loss (self, target, reduction=1, beta=1.0)", 2,
          [](const Call& c, const Scalars& x) {
            const Expr error = abs(x[0] - x[1]);
            const double beta = c.real("beta");
            return select(error < beta, error * error * 0.5 / beta, error - beta * 0.5);
          });
  addLoss(ops, "huber_loss (self, target, reduction=1, delta=1.0)", 2,
          [](const Call& c, const Scalars& x) {
            const Expr error = abs(x[0] - x[1]);
            const double delta = c.real("delta");
            return select(error < delta, error * error * 0.5, (error - delta * 0.5) * delta);
          });
  addLoss(ops, "poisson_nll_loss (input, target, log_input, full, eps, reduction)", 2,
          [](const Call& c, const Scalars& x) {
            const Expr loss = c.flag("log_input") ? exp(x[0]) - x[1] * x[0]
                                                  : x[0] - x[1] * log(x[0] + c.real("eps"));
            const Expr stirling =
                x[1] * log(x[1]) - x[1] + log(x[1] * (2 * std::numbers::pi)) * 0.5;
            return c.flag("full") ? loss + select(x[1] <= 1, 0, stirling) : loss;
          });
}

void addBinaryLosses(OperatorTable& ops) {
  addLoss(ops, "binary_cross_entropy (self, target, weight=None, reduction=1)", 3,
          [](const Call& c, const Scalars& x) {
            constexpr double kLeastLog = -100;
            const Expr loss = (x[1] - 1) * maximum(math::log1p(-x[0]), kLeastLog) -
                              x[1] * maximum(log(x[0]), kLeastLog);
            return c.builder().check((x[0] >= 0) & (x[0] <= 1) & (x[1] >= 0) & (x[1] <= 1),
                                     loss * x[2], "probabilities must lie between 0 and 1");
          });
  addLoss(ops,
          "binary_cross_entropy_with_logits (self, target, weight=None, pos_weight=None, "
          "reduction=1)",
          4, [](const Call& c, const Scalars& x) {
            const Expr ofOne = logSigmoid(x[0]);
            const Expr weighted = c.has("pos_weight") ? ofOne * ((x[3] - 1) * x[1] + 1) : ofOne;
            return ((1 - x[1]) * x[0] - weighted) * x[2];
          });
  addLoss(ops, "kl_div (self, target, reduction=1, log_target=False)", 2,
          [](const Call& c, const Scalars& x) {
            if (c.flag("log_target")) return exp(x[1]) * (x[1] - x[0]);
            return select(eq(x[1], 0), 0, x[1] * log(x[1])) - x[1] * x[0];
          });
  addLoss(ops, "soft_margin_loss (self, target, reduction=1)", 2,
          [](const Call&, const Scalars& x) { return math::log1p(exp(-x[0] * x[1])); });
  addLoss(ops, "hinge_embedding_loss (self, target, margin=1.0, reduction=1)", 2,
          [](const Call& c, const Scalars& x) {
            return select(eq(x[1], 1), 0, maximum(c.real("margin") - x[0], 0)) +
                   select(eq(x[1], -1), 0, x[0]);
          });
  addLoss(ops, "margin_ranking_loss (input1, input2, target, margin=0.0, reduction=1)", 3,
          [](const Call& c, const Scalars& x) {
            return maximum(-x[2] * (x[0] - x[1]) + c.real("margin"), 0);
          });
}

Tensor cosineEmbeddingLoss(const Call& call) {
  const auto inner = [&](std::string_view first, std::string_view second) {
    const Tensor products = map({call.tensor(first), call.tensor(second)}, [&](const Scalars& x) {
      return cast(x[0], lossType(call)) * cast(x[1], lossType(call));
    });
    const Axes last(products, {-1});
    return last.finish(last.reduce(Op::Add, products), false);
  };
  const Tensors parts = {inner("input1", "input2"), inner("input1", "input1"),
                         inner("input2", "input2"), call.tensor("target")};
  return reduced(call, map(parts, [&](const Scalars& x) {
                   constexpr double kEpsilon = 1e-12;
                   const Expr cosine = x[0] / sqrt((x[1] + kEpsilon) * (x[2] + kEpsilon));
                   const Expr label = cast(x[3], cosine.dtype());
                   return select(eq(label, 1), 1 - cosine, 0) +
                          select(eq(label, -1), maximum(cosine - call.real("margin"), 0), 0);
                 }));
}

Tensor tripletLoss(const Call& call) {
  const auto between = [&](std::string_view a, std::string_view b) {
    return convert(distance(call.tensor(a), call.tensor(b), call.real("p"), call.real("eps")),
                   lossType(call));
  };
  Tensors distances = {between("anchor", "positive"), between("anchor", "negative")};
  if (call.flag("swap")) distances.push_back(between("positive", "negative"));
  return reduced(call, map(distances, [&](const Scalars& x) {
                   return maximum(call.real("margin") + x[0] - minimum(x[1], x.back()), 0);
                 }));
}

/// Widened scores as [sample, class, position], and the call's class weights.
struct Classes {
  Classes(const Call& call, const Tensor& given) : weights(call.optionalTensor("weight")) {
    const Shape shape = given.rank() < 2 ? Shape{1, given.numel()} : given.shape;
    scores = reshape(convert(given, mathType(given.dtype)),
                     {shape[0], shape[1], product(sliceOf(shape, 2, shape.size()))});
    if (weights) weights = reshape(*weights, {count()});
  }

  Sym count() const { return scores.size(1); }
  /// The shape of a tensor with one element for each set of scores.
  Shape each() const { return with(scores.shape, 1, 1); }
  Expr weight(const Sym& label) const {
    return weights ? cast((*weights)({label}), scores.dtype) : constant(scores.dtype, 1);
  }
  Tensor sum(const ElementFn& element) const { return Axes(scores, {1}).reduce(Op::Add, element); }
  /// `use` of the index `i` with its class changed to `label`.
  Expr at(const Index& i, const Expr& label, const ElementFn& use) const {
    return scores.builder->lookup(label, count(), false,
                                  [&](const Sym& k) { return use(with(i, 1, k)); });
  }

  Tensor scores;
  std::optional<Tensor> weights;
};

/// The negative log-likelihood of the call's labels, which `smoothing` spreads over all classes.
Results likelihoodLoss(const Call& call, const Classes& classes, double smoothing) {
  const Tensor labels = reshape(convert(call.tensor("target"), DType::I64), classes.each());
  const auto weighted = [&](const Index& i) { return classes.scores(i) * classes.weight(i[1]); };
  const auto ofEachLabel = [&](const ElementFn& use) {
    return call.builder().compute(labels.shape, [&](const Index& i) {
      return apply(Op::If, {eq(labels(i), indexValue(call.size("ignore_index"))),
                            constant(classes.scores.dtype, 0), classes.at(i, labels(i), use)});
    });
  };
  const Tensor spread = classes.sum(weighted);
  const Tensor losses = ofEachLabel([&](const Index& i) {
    if (smoothing == 0) return -weighted(i);
    const Expr count = cast(indexValue(classes.count()), spread.dtype);
    return weighted(i) * (smoothing - 1) - spread.broadcast(i) * (smoothing / count);
  });
  const Tensor weight = total(ofEachLabel([&](const Index& i) { return classes.weight(i[1]); }));
  const Tensor result = reduced(call, losses, weight);
  if (call.node().results.size() == 1) return result;
  const bool weighs = reductionOf(call) != Reduction::None || call.self().rank() == 1;
  return {result, weighs ? asTraced(call, weight, 1) : unusedResult(call, 1)};
}

Results crossEntropy(const Call& call) {
  const Tensor x = convert(call.self(), lossType(call));
  const Classes classes(call, softmax(x, x.rank() == 1 ? 0 : 1, Softmax::Log));
  const double smoothing = call.real("label_smoothing");
  if (!isFloat(call.tensor("target").dtype)) return likelihoodLoss(call, classes, smoothing);
  const Tensor shares = reshape(convert(call.tensor("target"), x.dtype), classes.scores.shape);
  const Expr even = smoothing / cast(indexValue(classes.count()), x.dtype);
  return reduced(call, classes.sum([&](const Index& i) {
    return -classes.scores(i) * (shares(i) * (1 - smoothing) + even) * classes.weight(i[1]);
  }));
}

/// A hinge that, as eager's, is 0 for NaN.
Expr hinge(const Expr& x) { return select(x > 0, x, 0); }

Tensor meanOverClasses(const Classes& classes, const ElementFn& element) {
  return Axes(classes.scores, {1}).mean(element);
}

Tensor multiMarginLoss(const Call& call) {
  const Classes classes(call, call.self());
  const Tensor labels = reshape(call.tensor("target"), classes.each());
  return reduced(
      call, meanOverClasses(classes, [&](const Index& i) {
        return classes.at(i, labels.broadcast(i), [&](const Index& right) {
          const Expr gap = hinge(call.real("margin") - classes.scores(right) + classes.scores(i));
          const Expr loss = (call.real("p") == 1 ? gap : gap * gap) * classes.weight(right[1]);
          return select(condition(equal(right[1], i[1])), 0, loss);
        });
      }));
}

Results multiLabelMarginLoss(const Call& call) {
  if (call.self().rank() == 0 && !call.traced().shape.empty()) {
    throw Unsupported("for an input of rank 0, export records a shape that eager does not give");
  }
  const Classes classes(call, call.self());
  Builder& builder = call.builder();
  const Tensor labels = reshape(call.tensor("target"), classes.scores.shape);
  // A sample's labels end at the first negative one.
  const Tensor listed =
      scan(labels, 1, DType::Bool, ir::condition(1),
           [&](const Index& i, const Expr& all) { return all & (labels(i) >= 0); });
  const Tensor isLabel = builder.compute(labels.shape, [&](const Index& i) {
    return reduce(Op::Or, {classes.count()}, [&](const Index& k) {
      return listed(with(i, 1, k[0])) & eq(labels(with(i, 1, k[0])), indexValue(i[1]));
    });
  });
  const Tensor losses = meanOverClasses(classes, [&](const Index& i) {
    const Expr loss = classes.at(i, labels(i), [&](const Index& right) {
      return reduce(Op::Add, {classes.count()}, [&](const Index& k) {
        const Index other = with(i, 1, k[0]);
        return select(isLabel(other), 0, hinge(1 - classes.scores(right) + classes.scores(other)));
      });
    });
    return apply(Op::If, {listed(i), loss, constant(loss.dtype(), 0)});
  });
  if (call.node().results.size() == 1) return reduced(call, losses);
  return {reduced(call, losses), asTraced(call, isLabel, 1)};
}

}  // namespace

void addLossOperators(OperatorTable& ops) {
  addRegressionLosses(ops);
  addBinaryLosses(ops);
  ops.add("cosine_embedding_loss (input1, input2, target, margin=0.0, reduction=1)",
          cosineEmbeddingLoss);
  ops.add(
      "triplet_margin_loss (anchor, positive, negative, margin=1.0, p=2.0, eps=1e-06, swap=False, "
      "reduction=1)",
      tripletLoss);
  ops.add({"nll_loss nll_loss2d nll_loss_nd (self, target, weight=None, reduction=1, "
           "ignore_index=-100)",
           "nll_loss_forward nll_loss2d_forward (self, target, weight, reduction, ignore_index)"},
          [](const Call& c) { return likelihoodLoss(c, Classes(c, c.self()), 0); });
  ops.add(
      "cross_entropy_loss (self, target, weight=None, reduction=1, ignore_index=-100, "
      "label_smoothing=0.0)",
      crossEntropy);
  ops.add("multi_margin_loss (self, target, p=1, margin=1, weight=None, reduction=1)",
          multiMarginLoss);
  ops.add({"multilabel_margin_loss (self, target, reduction=1)",
           "multilabel_margin_loss_forward (self, target, reduction)"},
          multiLabelMarginLoss);
}

}  // namespace aotc::lowering
