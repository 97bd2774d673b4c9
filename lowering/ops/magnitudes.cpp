// Vector and matrix norms.
#include "lowering/ops/magnitudes.h"

#include <cmath>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Tensor operandOf(const Call& call) { return convert(call.self(), call.dtypeOr(call.self().dtype)); }

Tensor vectorNormOf(const Call& call, double order) {
  const Tensor x = operandOf(call);
  const Axes axes = Axes::of(call);
  return axes.finish(convert(vectorNorm(x, axes, order), x.dtype), call.flag("keepdim"));
}

Tensor matrixNorm(const Call& call) {
  const auto* named = call.arg("ord").getIf<std::string>();
  if (named != nullptr && *named == "fro") return vectorNormOf(call, 2);
  if (named != nullptr || std::abs(call.real("ord")) == 2) {
    throw Unsupported("this norm needs singular values");
  }
  const Tensor x = operandOf(call);
  const double order = call.real("ord");
  std::vector<int64_t> dims = call.has("dim") ? call.integers("dim") : std::vector<int64_t>{0, 1};
  if (std::isinf(order)) std::swap(dims.at(0), dims.at(1));
  const Tensor sums = vectorNorm(x, Axes(x, {dims.at(0)}), 1);
  const Tensor chosen =
      Axes(sums, {dims.at(1)}).reduce(order > 0 ? Op::Max : Op::Min, [&](const Index& i) {
        return sums(i);
      });
  const Tensor result =
      pointwise({chosen}, Promote::Common, [](const Scalars& e) { return maximum(e[0], 0); });
  return Axes(x, dims).finish(convert(result, x.dtype), call.flag("keepdim"));
}

/// Scales each slice along `dim` down to a norm of at most `maxnorm`.
Tensor renorm(const Call& call) {
  const Tensor x = call.self();
  std::vector<int64_t> others;
  for (int d = 0; d < x.rank(); ++d) {
    if (d != x.axis(call.integer("dim"))) others.push_back(d);
  }
  return map({x, vectorNorm(x, Axes(x, others), call.real("p"))}, [&](const Scalars& e) {
    const Expr most = call.scalar("maxnorm", e[1].dtype());
    return cast(widen(e[0]) * select(e[1] > most, most / (e[1] + 1e-7), 1), x.dtype);
  });
}

}  // namespace

Tensor vectorNorm(const Tensor& x, const Axes& axes, double order) {
  const auto size = [&](const Index& i) { return abs(widen(x(i))); };
  if (order == 0) {
    return axes.reduce(Op::Add,
                       [&](const Index& i) { return cast(ne(size(i), 0), mathType(x.dtype)); });
  }
  if (std::isinf(order)) {
    x.builder->require(less(0, axes.count()), "there is no infinity norm of no elements");
    return axes.reduce(order > 0 ? Op::Max : Op::Min, size);
  }
  const auto power = [](const Expr& base, double exponent) {
    return math::pow(base, constant(base.dtype(), exponent));
  };
  if (axes.count() == 1) return axes.reduce(Op::Add, size);
  const Tensor sum = axes.reduce(Op::Add, [&](const Index& i) { return power(size(i), order); });
  return map({sum}, [&](const Scalars& e) { return power(e[0], 1 / order); });
}

void addMagnitudeOperators(OperatorTable& ops) {
  ops.add("linalg_vector_norm (self, ord=2, dim=None, keepdim=False, dtype=None)",
          [](const Call& c) { return vectorNormOf(c, c.real("ord")); });
  ops.add({"norm.Scalar (self, p=2)", "norm.ScalarOpt_dtype (self, p, dtype)",
           "norm.ScalarOpt_dim (self, p, dim, keepdim=False)",
           "norm.ScalarOpt_dim_dtype (self, p, dim, keepdim, dtype)",
           "frobenius_norm.dim (self, dim, keepdim=False)"},
          [](const Call& c) { return vectorNormOf(c, c.has("p") ? c.real("p") : 2); });
  ops.add({"linalg_matrix_norm (self, ord, dim=[-2,-1], keepdim=False, dtype=None)",
           "linalg_matrix_norm.str_ord (self, ord='fro', dim=[-2,-1], keepdim=False, dtype=None)",
           "linalg_norm.ord_str (self, ord, dim=None, keepdim=False, dtype=None)"},
          matrixNorm);
  ops.add("linalg_norm (self, ord=None, dim=None, keepdim=False, dtype=None)", [](const Call& c) {
    if (!c.has("ord")) return vectorNormOf(c, 2);
    const bool ofMatrices = (c.has("dim") ? c.sizes("dim") : c.self().shape).size() == 2;
    return ofMatrices ? matrixNorm(c) : vectorNormOf(c, c.real("ord"));
  });
  ops.add("dist (self, other, p=2)", [](const Call& c) {
    const Tensor gap = pointwise({c.self(), c.tensor("other")}, Promote::Common,
                                 [](const Scalars& x) { return x[0] - x[1]; });
    return reshape(convert(vectorNorm(gap, Axes::from(gap, 0), c.real("p")), gap.dtype), {});
  });
  ops.add("renorm (self, p, dim, maxnorm)", renorm);
}

}  // namespace aotc::lowering
