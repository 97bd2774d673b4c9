// Reductions.
#include "lowering/ops/reductions.h"

#include <cmath>

#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Tensor finished(const Call& call, const Axes& axes, const Tensor& reduced, DType dtype) {
  return axes.finish(convert(reduced, dtype), call.flag("keepdim"));
}

Lowering total(Op combine) {
  return [=](const Call& call) {
    const Tensor x = call.self();
    const DType dtype = totalType(call);
    const Axes axes = Axes::of(call);
    const auto element = [&](const Index& i) { return widen(cast(x(i), dtype)); };
    return finished(call, axes, axes.reduce(onBools(combine, dtype), element), dtype);
  };
}

Tensor extreme(const Tensor& x, const Axes& axes, Op combine) {
  x.builder->require(less(0, axes.count()), "there is no greatest or least of no elements");
  return axes.reduce(combine, [&](const Index& i) { return widen(x(i)); });
}

/// The first position at which `x` is `best`, or is NaN.
Tensor positionOf(const Tensor& x, const Axes& axes, const Tensor& best) {
  return axes.reduce(Op::Min, [&](const Index& i) {
    const Expr element = widen(x(i));
    return select(eq(element, best.broadcast(i)) | isNan(element), indexValue(axes.position(i)),
                  identityOf(Op::Min, DType::I64));
  });
}

void addExtremes(OperatorTable& ops, std::string_view name, Op combine) {
  const Lowering values = [=](const Call& c) {
    const Axes axes = Axes::of(c);
    return finished(c, axes, extreme(c.self(), axes, combine), c.self().dtype);
  };
  ops.add(fmt::format("{} (self)", name), values);
  ops.add(fmt::format("a{} (self, dim=[], keepdim=False)", name), values);
  ops.add(fmt::format("arg{} (self, dim=None, keepdim=False)", name), [=](const Call& c) {
    const Axes axes = Axes::of(c);
    const Tensor best = extreme(c.self(), axes, combine);
    return finished(c, axes, positionOf(c.self(), axes, best), DType::I64);
  });
  ops.add(fmt::format("{}.dim (self, dim, keepdim=False)", name), [=](const Call& c) {
    const Axes axes = Axes::of(c);
    const Tensor best = extreme(c.self(), axes, combine);
    return Results{finished(c, axes, best, c.self().dtype),
                   finished(c, axes, positionOf(c.self(), axes, best), DType::I64)};
  });
}

void addQuantifier(OperatorTable& ops, std::string_view name, Op combine) {
  const Lowering lower = [=](const Call& c) {
    const Tensor x = c.self();
    // Here, unlike elsewhere, an empty list means no dimensions.
    const Axes axes = c.has("dim") ? Axes(x, c.integers("dim")) : Axes::from(x, 0);
    const auto element = [&](const Index& i) { return cast(x(i), DType::Bool); };
    return finished(c, axes, axes.reduce(combine, element),
                    x.dtype == DType::U8 ? DType::U8 : DType::Bool);
  };
  ops.add(fmt::format("{} (self)", name), lower);
  ops.add(fmt::format("{}.dim (self, dim, keepdim=False)", name), lower);
  ops.add(fmt::format("{}.dims (self, dim=None, keepdim=False)", name), lower);
}

void addSpread(OperatorTable& ops, std::string_view name) {
  const bool takesRoot = name.starts_with("std");
  const bool withMean = name.ends_with("mean");
  const Lowering lower = [=](const Call& c) -> Results {
    const Tensor x = c.self();
    const Axes axes = Axes::of(c);
    // As in eager, the squares may exceed float32 where the result does not.
    const Moments found = moments(x, axes, x.dtype == DType::F16 ? DType::F32 : DType::F64);
    const Tensor spread = map({found.variance}, [&](const Scalars& v) {
      const DType dtype = v[0].dtype();
      const std::string_view parameter = c.has("unbiased") ? "unbiased" : "correction";
      const Expr correction = c.has(parameter) ? c.scalar(parameter, dtype) : constant(dtype, 1);
      const Expr count = cast(indexValue(axes.count()), dtype);
      const Expr variance = v[0] * count / maximum(count - correction, 0);
      return takesRoot ? sqrt(variance) : variance;
    });
    const Tensor result = finished(c, axes, spread, x.dtype);
    if (!withMean) return result;
    return {result, finished(c, axes, found.mean, x.dtype)};
  };
  ops.add(fmt::format("{} (self, unbiased=True)", name), lower);
  ops.add(fmt::format("{}.dim (self, dim, unbiased=True, keepdim=False)", name), lower);
  ops.add(fmt::format("{}.correction (self, dim=None, correction=None, keepdim=False)", name),
          lower);
}

Expr orZero(const Expr& x) { return select(isNan(x), 0, x); }

Tensor nanMean(const Call& call) {
  const Tensor x = call.self();
  const DType dtype = call.dtypeOr(x.dtype);
  const Axes axes = Axes::of(call);
  const auto element = [&](const Index& i) { return widen(cast(x(i), dtype)); };
  const Tensor sum = axes.reduce(Op::Add, [&](const Index& i) { return orZero(element(i)); });
  const Tensor count =
      axes.reduce(Op::Add, [&](const Index& i) { return cast(~isNan(element(i)), DType::I64); });
  return finished(
      call, axes,
      map({sum, count}, [](const Scalars& e) { return e[0] / cast(e[1], e[0].dtype()); }), dtype);
}

Tensor logSumExp(const Call& call) {
  const Tensor x = call.self();
  const DType dtype = floatType(x.dtype);
  const Axes axes = Axes::of(call);
  const auto element = [&](const Index& i) { return cast(x(i), mathType(dtype)); };
  const Tensor shift = map({axes.reduce(Op::Max, element)}, [](const Scalars& most) {
    return select(math::isInf(most[0]), 0, most[0]);
  });
  const Tensor sum =
      axes.reduce(Op::Add, [&](const Index& i) { return exp(element(i) - shift.broadcast(i)); });
  return finished(call, axes, map({sum, shift}, [](const Scalars& e) { return log(e[0]) + e[1]; }),
                  dtype);
}

Tensor sumToSize(const Call& call) {
  const Tensor x = call.self();
  const Shape shape = call.sizes("size");
  if (shape == x.shape) return x;
  const int added = x.rank() - static_cast<int>(shape.size());
  std::vector<int64_t> dims;
  for (int d = 0; d < x.rank(); ++d) {
    if (d < added || shape[d - added] == 1) dims.push_back(d);
  }
  return reshape(sumOver(x, Axes(x, dims), totalType(call)), shape);
}

void addOtherTotals(OperatorTable& ops) {
  ops.add("nansum (self, dim=None, keepdim=False, dtype=None)", [](const Call& c) {
    const Axes axes = Axes::of(c);
    const Tensor numbers =
        pointwise({c.self()}, Promote::Common, [](const Scalars& x) { return orZero(x[0]); });
    return axes.finish(sumOver(numbers, axes, totalType(c)), c.flag("keepdim"));
  });
  ops.add("nanmean (self, dim=None, keepdim=False, dtype=None)", nanMean);
  ops.add("logsumexp special_logsumexp (self, dim, keepdim=False)", logSumExp);
  ops.add("sum_to_size (self, size)", sumToSize);
  ops.add({"count_nonzero (self, dim=None)", "count_nonzero.dim_IntList (self, dim)"},
          [](const Call& c) {
            const Axes axes = Axes::of(c);
            return axes.finish(sumOver(convert(c.self(), DType::Bool), axes, DType::I64), false);
          });
  ops.add("hash_tensor (self, dim=[], keepdim=False, mode=0)", [](const Call& c) {
    if (c.integer("mode") != 0) throw Unsupported("only mode 0 is known");
    const Tensor x = c.self();
    const Axes axes = Axes::of(c);
    const auto bits = [&](const Index& i) {
      return bitcast(cast(x(i), isFloat(x.dtype) ? DType::F64 : DType::I64), DType::U64);
    };
    return finished(c, axes, axes.reduce(Op::Xor, bits), DType::U64);
  });
  ops.add("trace (self)", [](const Call& c) {
    const Tensor elements = diagonal(c.self(), 0, 0, 1);
    return reshape(sumOver(elements, Axes::from(elements, 0), totalType(c)), {});
  });
}

}  // namespace

Axes::Axes(const Tensor& x, const std::vector<int64_t>& dims)
    : builder_(x.builder), shape_(x.shape), reduced_(x.shape.size()) {
  for (const int64_t dim : dims) {
    if (x.rank() > 0) reduced_[x.axis(dim)] = true;
  }
}

Axes Axes::from(const Tensor& x, int first) {
  std::vector<int64_t> dims;
  for (int d = first; d < x.rank(); ++d) dims.push_back(d);
  return {x, dims};
}

Axes Axes::of(const Call& call) {
  const bool all = !call.has("dim") || call.integers("dim").empty();
  return all ? from(call.self(), 0) : Axes(call.self(), call.integers("dim"));
}

Shape Axes::extents() const {
  Shape extents;
  for (size_t d = 0; d < shape_.size(); ++d) {
    if (reduced_[d]) extents.push_back(shape_[d]);
  }
  return extents;
}

Tensor Axes::reduce(Op combine, const ElementFn& element) const {
  Shape kept = shape_;
  for (size_t d = 0; d < kept.size(); ++d) {
    if (reduced_[d]) kept[d] = 1;
  }
  return builder_->compute(kept, [&](Index i) {
    return ir::reduce(combine, extents(), [&](const Index& k) {
      auto next = k.begin();
      for (size_t d = 0; d < i.size(); ++d) {
        if (reduced_[d]) i[d] = *next++;
      }
      return element(i);
    });
  });
}

Tensor Axes::mean(const ElementFn& element) const {
  return map({reduce(Op::Add, element)}, [&](const Scalars& sum) {
    return sum[0] / cast(indexValue(count()), sum[0].dtype());
  });
}

Sym Axes::position(const Index& index) const {
  Sym position;
  for (size_t d = 0; d < shape_.size(); ++d) {
    if (reduced_[d]) position = position * shape_[d] + index[d];
  }
  return position;
}

Index Axes::first(Index index) const {
  for (size_t d = 0; d < shape_.size(); ++d) {
    if (reduced_[d]) index[d] = 0;
  }
  return index;
}

Tensor Axes::finish(const Tensor& reduced, bool keep) const {
  Shape shape;
  for (size_t d = 0; d < shape_.size(); ++d) {
    if (!reduced_[d]) shape.push_back(shape_[d]);
  }
  return keep ? reduced : reshape(reduced, shape);
}

DType totalType(const Call& call) {
  return call.dtypeOr(isFloat(call.self().dtype) ? call.self().dtype : DType::I64);
}

Op onBools(Op combine, DType dtype) {
  if (dtype != DType::Bool) return combine;
  return combine == Op::Add ? Op::Or : Op::And;
}

Tensor sumOver(const Tensor& x, const Axes& axes, DType dtype) {
  const auto element = [&](const Index& i) { return widen(cast(x(i), dtype)); };
  return convert(axes.reduce(onBools(Op::Add, dtype), element), dtype);
}

Sym measureGreatest(const Tensor& x, int64_t hint) {
  const Tensor most = Axes::from(x, 0).reduce(Op::Max, [&](const Index& i) { return x(i); });
  return x.builder->measure(map({most}, [](const Scalars& e) { return maximum(e[0], 0); }), hint);
}

Moments moments(const Tensor& x, const Axes& axes, DType dtype) {
  const auto element = [&](const Index& i) { return cast(widen(x(i)), dtype); };
  // A sum of differences from the first element is exact if all are equal, however large they are.
  const auto pivot = [&](const Index& i) {
    const Expr first = guarded(less(0, axes.count()), element(axes.first(i)), 0);
    return select(abs(first) < HUGE_VAL, first, 0);
  };
  const Tensor offset = axes.mean([&](const Index& i) { return element(i) - pivot(i); });
  const Tensor mean =
      x.builder->compute(offset.shape, [&](const Index& i) { return pivot(i) + offset(i); });
  // Two passes: the mean of the squares less the square of the mean would cancel.
  return {mean, axes.mean([&](const Index& i) {
            const Expr deviation = element(i) - mean.broadcast(i);
            return deviation * deviation;
          })};
}

Tensor scan(const Tensor& like, int64_t dim, DType dtype, const Expr& initial,
            const std::function<Expr(const Index&, const Expr&)>& step) {
  if (like.rank() == 0) {
    return like.builder->compute({}, [&](const Index& i) { return cast(step(i, initial), dtype); });
  }
  const Expr next = step(indexOver(like.shape), accumulator(initial.dtype()));
  return like.builder->emit(prim::Scan{like.axis(dim), initial, next}, dtype, like.shape);
}

Tensor runningCount(const Tensor& x, int64_t dim) {
  return scan(x, dim, DType::I64, ir::indexValue(0), [&](const Index& i, const Expr& previous) {
    return previous + cast(x(i), DType::I64);
  });
}

void addReductionOperators(OperatorTable& ops) {
  ops.add({"sum (self, dtype=None)", "sum.dim_IntList (self, dim, keepdim=False, dtype=None)"},
          total(Op::Add));
  ops.add({"prod (self, dtype=None)", "prod.dim_int (self, dim, keepdim=False, dtype=None)"},
          total(Op::Mul));
  ops.add({"mean (self, dtype=None)", "mean.dim (self, dim, keepdim=False, dtype=None)"},
          [](const Call& c) {
            const Tensor x = c.self();
            const DType dtype = c.dtypeOr(x.dtype);
            const Axes axes = Axes::of(c);
            const auto element = [&](const Index& i) { return cast(x(i), mathType(dtype)); };
            return finished(c, axes, axes.mean(element), dtype);
          });
  addExtremes(ops, "max", Op::Max);
  addExtremes(ops, "min", Op::Min);
  addQuantifier(ops, "any", Op::Or);
  addQuantifier(ops, "all", Op::And);
  for (const std::string_view name : {"var", "std", "var_mean", "std_mean"}) addSpread(ops, name);
  addOtherTotals(ops);
  ops.add("aminmax (self, dim=None, keepdim=False)", [](const Call& c) {
    const Tensor x = c.self();
    const Axes axes = Axes::of(c);
    return Results{finished(c, axes, extreme(x, axes, Op::Min), x.dtype),
                   finished(c, axes, extreme(x, axes, Op::Max), x.dtype)};
  });
}

}  // namespace aotc::lowering
