// Distances and similarities between vectors.
#include "lowering/ops/distances.h"

#include "lowering/ops/elementwise.h"
#include "lowering/ops/magnitudes.h"
#include "lowering/ops/matmul.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// Euclidean distances from |a|² - 2a·b + |b|², which is fast, and inexact for close points.
Tensor distancesByProduct(const Tensor& a, const Tensor& b) {
  const auto squares = [](const Tensor& x) {
    return Axes(x, {-1}).reduce(Op::Add, [&](const Index& i) { return widen(x(i)) * widen(x(i)); });
  };
  // The terms cancel, which would magnify any rounding of the operands.
  const Tensor products = matmul(a, transpose(b, -1, -2), Rounding::Forbidden);
  return map({products, squares(a), transpose(squares(b), -1, -2)},
             [](const Scalars& x) { return sqrt(maximum(x[1] + x[2] - x[0] * 2, 0)); });
}

Tensor allDistances(const Call& call) {
  const Tensor a = call.tensor("x1");
  const Tensor b = call.tensor("x2");
  const double p = call.has("p") ? call.real("p") : 2;
  // Mode 1 always takes the product, and mode 0 does with more points than this.
  constexpr int64_t kFewPoints = 25;
  const int64_t mode = call.has("compute_mode") ? call.integer("compute_mode") : 0;
  const bool many = either(less(kFewPoints, a.size(-2)), less(kFewPoints, b.size(-2))) == 1;
  const bool byProduct = !call.has("p") || (p == 2 && (mode == 1 || (mode == 0 && many)));
  return convert(byProduct ? distancesByProduct(a, b)
                           : selectAt(distance(unsqueeze(a, -2), unsqueeze(b, -3), p, 0), -1, 0),
                 a.dtype);
}

/// The distances between rows, as the part of their matrix above its diagonal.
Tensor distancesWithin(const Call& call) {
  const Tensor x = call.self();
  Builder& builder = call.builder();
  const Sym rows = x.size(0);
  const Sym pairs = floorDiv(rows * (rows - 1), 2);
  // Counted from the end, the rows of the triangle have 1, 2, 3... pairs.
  const auto pairOf = [&](const Sym& n, bool second) {
    const Expr fromEnd = indexValue(pairs - 1 - n);
    const Expr row = cast((sqrt(cast(fromEnd, DType::F64) * 8 + 1) - 1) * 0.5, DType::I64);
    return second ? indexValue(rows - 1) - (fromEnd - row * (row + 1) / 2)
                  : indexValue(rows - 2) - row;
  };
  const auto side = [&](bool second) {
    const Tensor chosen =
        builder.compute({pairs}, [&](const Index& i) { return pairOf(i[0], second); });
    return builder.compute({pairs, x.size(1)}, [&](const Index& i) {
      return builder.lookup(chosen({i[0]}), rows, false,
                            [&](const Sym& k) { return x({k, i[1]}); });
    });
  };
  return convert(selectAt(distance(side(false), side(true), call.real("p"), 0), 1, 0), x.dtype);
}

Tensor cosineSimilarity(const Call& call) {
  const DType dtype = call.traced().dtype;
  const Shape shape =
      broadcastShapes(call.builder(), {call.tensor("x1").shape, call.tensor("x2").shape});
  const auto unit = [&](std::string_view name) {
    const Tensor x = expand(convert(call.tensor(name), mathType(dtype)), shape);
    return map({x, vectorNorm(x, Axes(x, {call.integer("dim")}), 2)},
               [&](const Scalars& e) { return e[0] / maximum(e[1], call.real("eps")); });
  };
  const Tensor a = unit("x1");
  const Tensor b = unit("x2");
  const Axes axes(a, {call.integer("dim")});
  const Tensor sum = axes.reduce(Op::Add, [&](const Index& i) { return a(i) * b(i); });
  return axes.finish(convert(sum, dtype), call.flag("keepdim"));
}

}  // namespace

Tensor distance(const Tensor& a, const Tensor& b, double p, double offset) {
  const Tensor difference = map({a, b}, [&, common = resultType({a, b})](const Scalars& x) {
    const Expr exact = cast(x[0], mathType(common)) - cast(x[1], mathType(common));
    const Expr real = cast(exact, mathType(floatType(common)));
    return offset == 0 ? real : real + offset;
  });
  // Points without coordinates coincide, even under the infinity norm.
  return vectorNorm(difference, Axes(difference, {-1}), difference.size(-1) == 0 ? 1 : p);
}

void addDistanceOperators(OperatorTable& ops) {
  ops.add({"cdist (x1, x2, p=2.0, compute_mode=None)", "_cdist_forward (x1, x2, p, compute_mode)",
           "_euclidean_dist (x1, x2)"},
          allDistances);
  ops.add("pdist _pdist_forward (self, p=2.0)", distancesWithin);
  ops.add("pairwise_distance (x1, x2, p=2.0, eps=1e-06, keepdim=False)", [](const Call& c) {
    const Tensor found = distance(c.tensor("x1"), c.tensor("x2"), c.real("p"), c.real("eps"));
    return Axes(found, {-1}).finish(convert(found, c.traced().dtype), c.flag("keepdim"));
  });
  ops.add("cosine_similarity (x1, x2, dim=1, eps=1e-08)", cosineSimilarity);
}

}  // namespace aotc::lowering
