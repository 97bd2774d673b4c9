#include "lowering/ops/attention_training.h"

#include <cmath>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// Scores up to this many are not worth a loop.
constexpr int64_t kFewScores = int64_t{64} << 10;

/// Takes the part of a tensor of [batch, heads, ...] that one step works on.
using Narrowing = std::function<Tensor(const Tensor&)>;

/// Runs `work` on the whole, or on each item of the batch, or on each head: the first of these
/// whose scores take no more room than the queries. It gives tensors of `shapes`, narrowed alike.
Tensors inSteps(const Attention& whole, const std::vector<Shape>& shapes,
                const std::function<Tensors(const Attention&, const Narrowing&)>& work) {
  const Tensor& query = whole.query;
  const Shape scores = with(query.shape, 3, whole.key.size(2));
  const int64_t room = std::max(query.numel().hint(), kFewScores);
  size_t depth = 0;
  while (depth < 2 && product(sliceOf(scores, depth, 4)).hint() > room) ++depth;
  const Shape steps = sliceOf(scores, 0, depth);
  if (product(steps) == 1) return work(whole, [](const Tensor& x) { return x; });

  Builder& builder = *query.builder;
  Tensors results;
  for (const Shape& shape : shapes) {
    results.push_back(
        builder.compute(shape, [&](const Index&) { return constant(whole.scale.dtype(), 0); }));
  }
  repeat(builder, product(steps), [&](const Sym& step) {
    const Index place = unflatten(step, steps);
    const Narrowing narrowed = [&](Tensor x) {
      for (size_t d = 0; d < depth; ++d) x = narrow(x, static_cast<int64_t>(d), place[d], 1);
      return x;
    };
    Attention part = whole;
    for (Tensor* x : {&part.query, &part.key, &part.value}) *x = narrowed(*x);
    if (part.mask) part.mask = narrowed(*part.mask);
    const Tensors made = work(part, narrowed);
    for (size_t i = 0; i < made.size(); ++i) builder.write(narrowed(results[i]), made[i]);
  });
  return results;
}

}  // namespace

Tensor logSumOfScores(const Attention& attention) {
  const auto work = [](const Attention& part, const Narrowing& /*narrowed*/) {
    const Tensor scores = part.scores();
    const Axes keys(scores, {3});
    const Tensor peak = keys.reduce(Op::Max, [&](const Index& i) { return scores(i); });
    const Tensor sum =
        keys.reduce(Op::Add, [&](const Index& i) { return exp(scores(i) - peak.broadcast(i)); });
    const auto logSum = [](const Scalars& x) {
      return select(eq(x[0], -HUGE_VAL), 0, x[0] + log(x[1]));
    };
    return Tensors{keys.finish(map({peak, sum}, logSum), false)};
  };
  return inSteps(attention, {without(attention.query.shape, 3)}, work)[0];
}

Tensors attentionGradients(const Attention& attention, const Tensor& gradient, const Tensor& result,
                           const Tensor& logSum) {
  const Tensor mean = Axes(result, {3}).reduce(Op::Add, [&](const Index& i) {
    return widen(gradient(i)) * widen(result(i));
  });
  const auto work = [&](const Attention& part, const Narrowing& narrowed) {
    const Tensor ofResult = narrowed(gradient);
    const Tensor shares = map({part.scores(), unsqueeze(narrowed(logSum), 3)},
                              [](const Scalars& x) { return exp(x[0] - widen(x[1])); });
    const Tensor ofValue = matmul(transpose(shares, 2, 3), ofResult);
    const Tensor ofShares = matmul(ofResult, transpose(part.value, 2, 3));
    const Tensor ofScores = map({shares, ofShares, narrowed(mean)}, [&](const Scalars& x) {
      return x[0] * (x[1] - x[2]) * part.scale;
    });
    const Tensor ofQuery = matmul(ofScores, part.key);
    return Tensors{ofQuery, matmul(transpose(ofScores, 2, 3), part.query), ofValue};
  };
  return inSteps(attention, {attention.query.shape, attention.key.shape, attention.value.shape},
                 work);
}

}  // namespace aotc::lowering
