// Vector and matrix norms.
#include "lowering/ops/magnitudes.h"

#include <cmath>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/linalg/stack.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Tensor operandOf(const Call& call) { return convert(call.self(), call.dtypeOr(call.self().dtype)); }

Tensor vectorNormOf(const Call& call, double order) {
  const Tensor x = operandOf(call);
  const Axes axes = Axes::of(call);
  return axes.finish(convert(vectorNorm(x, axes, order), x.dtype), call.flag("keepdim"));
}

/// Of the matrices in `dims`, likewise. `order` is a number, "fro" or "nuc".
Tensor matrixNorm(const Tensor& x, std::vector<int64_t> dims, const Arg& order) {
  const auto* name = order.getIf<std::string>();
  const Axes axes(x, dims);
  if (name != nullptr && *name == "fro") return vectorNorm(x, axes, 2);
  const auto* whole = order.getIf<Sym>();
  const double p = name != nullptr    ? 0
                   : whole != nullptr ? static_cast<double>(whole->hint())
                                      : order.get<double>();
  const auto extreme = [&](const Tensor& all, int64_t dim) {
    const Tensor found =
        Axes(all, {dim}).reduce(p > 0 ? Op::Max : Op::Min, [&](const Index& i) { return all(i); });
    return map({found}, [](const Scalars& e) { return maximum(e[0], 0); });
  };
  if (name != nullptr || std::abs(p) == 2) {
    const Tensor values =
        linalg::singularValues(linalg::stackOf(moveDims(x, dims, {-2, -1})), x.dtype);
    return reshape(
        name != nullptr ? sumOver(values, Axes(values, {1}), DType::F64) : extreme(values, 1),
        with(with(x.shape, x.axis(dims[0]), 1), x.axis(dims[1]), 1));
  }
  if (std::isinf(p)) std::swap(dims.at(0), dims.at(1));
  return extreme(vectorNorm(x, Axes(x, {dims.at(0)}), 1), dims.at(1));
}

Tensor matrixNormOf(const Call& call) {
  const Tensor x = operandOf(call);
  const std::vector<int64_t> dims =
      call.has("dim") ? call.integers("dim") : std::vector<int64_t>{0, 1};
  const Tensor norm = matrixNorm(x, dims, call.has("ord") ? call.arg("ord") : Arg{"nuc"});
  return Axes(x, dims).finish(convert(norm, x.dtype), call.flag("keepdim"));
}

/// The norm of each matrix times that of its inverse, or infinity if it has none.
Tensors conditionNumber(const Call& call) {
  const Tensor a = linalg::stackOf(call.self());
  const bool isNamed = call.arg("p").getIf<std::string>() != nullptr;
  const double p = call.has("p") && !isNamed ? call.real("p") : 2;
  if (a.size(1) * a.size(2) == 0)
    return linalg::resultsOf(call, {sumOver(a, Axes::from(a, 1), a.dtype)});
  if (!isNamed && std::abs(p) == 2) {
    const Tensor values = linalg::singularValues(a, call.self().dtype);
    return linalg::resultsOf(
        call, {map({selectAt(values, 1, 0), selectAt(values, 1, -1)},
                   [&](const Scalars& e) { return p > 0 ? e[0] / e[1] : e[1] / e[0]; })});
  }
  const linalg::Inverse inverse = linalg::invert(linalg::squareStackOf(call.self()));
  const Tensors factors = {matrixNorm(a, {1, 2}, call.arg("p")),
                           matrixNorm(inverse.matrices, {1, 2}, call.arg("p")),
                           reshape(inverse.failures, {a.size(0), 1, 1})};
  return linalg::resultsOf(
      call,
      {map(factors, [](const Scalars& e) { return select(e[2] > 0, HUGE_VAL, e[0] * e[1]); })});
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
           "linalg_norm.ord_str (self, ord, dim=None, keepdim=False, dtype=None)",
           "nuclear_norm (self, keepdim=False)", "nuclear_norm.dim (self, dim, keepdim=False)"},
          matrixNormOf);
  ops.add({"linalg_cond (self, p=None)", "linalg_cond.p_str (self, p)"}, conditionNumber);
  ops.add("linalg_norm (self, ord=None, dim=None, keepdim=False, dtype=None)", [](const Call& c) {
    if (!c.has("ord")) return vectorNormOf(c, 2);
    const bool ofMatrices = (c.has("dim") ? c.sizes("dim") : c.self().shape).size() == 2;
    return ofMatrices ? matrixNormOf(c) : vectorNormOf(c, c.real("ord"));
  });
  ops.add("dist (self, other, p=2)", [](const Call& c) {
    const Tensor gap = pointwise({c.self(), c.tensor("other")}, Promote::Common,
                                 [](const Scalars& x) { return x[0] - x[1]; });
    return reshape(convert(vectorNorm(gap, Axes::from(gap, 0), c.real("p")), gap.dtype), {});
  });
  ops.add("renorm (self, p, dim, maxnorm)", renorm);
}

}  // namespace aotc::lowering
