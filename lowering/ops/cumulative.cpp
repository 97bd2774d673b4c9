// Running totals, differences, and the calculus of sampled functions.
#include <cmath>

#include "lowering/ops/copies.h"
#include "lowering/ops/elementary.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Tensor accumulate(const Tensor& x, int64_t dim, Op combine, DType dtype) {
  const DType carried = dtype == DType::F32 ? DType::F64 : mathType(dtype);
  const Op op = onBools(combine, dtype);
  return scan(x, dim, dtype, identityOf(op, carried), [&](const Index& i, const Expr& previous) {
    return apply(op, previous, cast(cast(x(i), dtype), carried));
  });
}

Lowering runningTotal(Op combine) {
  return
      [=](const Call& c) { return accumulate(c.self(), c.integer("dim"), combine, totalType(c)); };
}

/// The best so far, and the last position that held it.
Lowering runningExtreme(Op combine) {
  return [=](const Call& call) {
    const Tensor x = call.self();
    const int d = x.axis(call.integer("dim"));
    const Tensor best = scan(x, d, x.dtype, identityOf(combine, mathType(x.dtype)),
                             [&](const Index& i, const Expr& previous) {
                               return apply(combine, previous, widen(x(i)));
                             });
    return Results{
        best, scan(x, d, DType::I64, ir::indexValue(0), [&](const Index& i, const Expr& previous) {
          const Expr here = widen(x(i));
          return select(eq(here, widen(best(i))) | isNan(here), indexValue(i.empty() ? 0 : i[d]),
                        previous);
        })};
  };
}

/// Each element but the last, and each but the first.
Tensors neighbours(const Tensor& x, int64_t dim) {
  const Sym length = max(x.size(dim) - 1, 0);
  return {narrow(x, dim, 0, length), narrow(x, dim, 1, length)};
}

Tensor difference(const Tensor& x, int64_t dim) {
  return pointwise(neighbours(x, dim), Promote::Common, [](const Scalars& e) {
    return e[0].dtype() == DType::Bool ? e[1] ^ e[0] : e[1] - e[0];
  });
}

Tensor diff(const Call& call) {
  const int64_t dim = call.integer("dim");
  if (call.integer("n") == 0) return clone(call.self());
  Tensors parts = {call.self()};
  if (call.has("prepend")) parts.insert(parts.begin(), call.tensor("prepend"));
  if (call.has("append")) parts.push_back(call.tensor("append"));
  Tensor result = parts.size() == 1 ? parts[0] : cat(parts, dim);
  for (int64_t n = 0; n < call.integer("n") && result.size(dim) != 0; ++n) {
    result = difference(result, dim);
  }
  return result;
}

/// A vector, laid along one dimension of a tensor of this rank.
Tensor alongAxis(const Tensor& vector, int axis, int rank) {
  return reshape(vector, with(Shape(rank, 1), axis, vector.numel()));
}

Lowering trapezoids(bool running) {
  return [=](const Call& call) {
    const DType dtype = call.traced().dtype;
    const Tensor y = convert(call.self(), mathType(dtype));
    const int d = y.axis(call.integer("dim"));
    const int fromEnd = d - y.rank();
    Tensor width = call.tensor(call.has("x") ? "x" : "dx");
    if (call.has("x")) {
      if (width.rank() == 1) width = alongAxis(width, d, y.rank());
      while (width.rank() < y.rank()) width = unsqueeze(width, 0);
      width = difference(width, d);
    }
    const Tensor areas = map(concat(neighbours(y, fromEnd), {width}), [&](const Scalars& e) {
      return (e[0] + e[1]) * cast(e[2], y.dtype) * 0.5;
    });
    if (running) return convert(accumulate(areas, d, Op::Add, y.dtype), dtype);
    const Axes axes(areas, {d});
    return convert(axes.finish(sumOver(areas, axes, y.dtype), false), dtype);
  };
}

/// The slope of the parabola through each point and its neighbours; at the ends, of that through
/// the nearest three points, or of the line through two. `spacing` is a number or the coordinates.
Tensor slope(const Tensor& y, int axis, const Tensor& spacing, int64_t edgeOrder, DType dtype) {
  const DType real = mathType(dtype);
  const Sym length = y.shape.at(axis);
  y.builder->require(less(edgeOrder, length), "a gradient of order {0} needs more than {1} points",
                     edgeOrder, length);
  return y.builder->compute(y.shape, [&](const Index& i) {
    const auto gap = [&](const Sym& k) {
      if (spacing.rank() == 0) return cast(spacing({}), real);
      return cast(spacing({k + 1}), real) - cast(spacing({k}), real);
    };
    const auto chord = [&](const Sym& k) {
      return (cast(y(with(i, axis, k + 1)), real) - cast(y(with(i, axis, k)), real)) / gap(k);
    };
    const Sym at = i[axis];
    const Sym before = max(min(at - 1, length - 3), 0);
    const Sym after = min(before + 1, length - 2);
    const Expr bend = (chord(after) - chord(before)) / (gap(before) + gap(after));
    const Expr first = edgeOrder == 1 ? chord(before) : chord(before) - bend * gap(before);
    const Expr last = edgeOrder == 1 ? chord(after) : chord(after) + bend * gap(after);
    const Expr inner =
        (chord(before) * gap(after) + chord(after) * gap(before)) / (gap(before) + gap(after));
    return cast(select(condition(equal(at, 0)), first,
                       select(condition(equal(at, length - 1)), last, inner)),
                dtype);
  });
}

Tensors gradient(const Call& call) {
  const Tensor y = call.self();
  const Order all = rowMajor(y.rank());
  const std::vector<int64_t> dims =
      call.has("dim") ? call.integers("dim") : std::vector<int64_t>(all.begin(), all.end());
  Tensors slopes;
  for (size_t n = 0; n < dims.size(); ++n) {
    Tensor spacing = call.builder().number(ir::indexValue(1));
    if (call.has("spacing")) {
      const bool isList = call.arg("spacing").getIf<Arg::List>() != nullptr;
      spacing = isList ? call.tensors("spacing").at(n) : call.tensor("spacing");
    }
    slopes.push_back(
        slope(y, y.axis(dims[n]), spacing, call.integer("edge_order"), call.traced(n).dtype));
  }
  return slopes;
}

/// The powers of each element, from the 0th up.
Tensor powers(const Call& call) {
  const Tensor x = atLeast(call.self(), 1);
  const DType dtype = call.traced().dtype;
  const Sym count = call.has("N") ? call.size("N") : x.size(-1);
  const Tensor factors = call.builder().compute(concat(x.shape, {count}), [&](const Index& i) {
    return select(condition(equal(i.back(), 0)), 1, cast(x(without(i, x.rank())), dtype));
  });
  return accumulate(factors, -1, Op::Mul, dtype);
}

}  // namespace

void addCumulativeOperators(OperatorTable& ops) {
  ops.add("cumsum (self, dim, dtype=None)", runningTotal(Op::Add));
  ops.add("cumprod (self, dim, dtype=None)", runningTotal(Op::Mul));
  ops.add("cummax (self, dim)", runningExtreme(Op::Max));
  ops.add("cummin (self, dim)", runningExtreme(Op::Min));
  ops.add("logcumsumexp (self, dim)", [](const Call& c) {
    const Tensor x = c.self();
    return scan(x, c.integer("dim"), x.dtype, constant(DType::F64, -HUGE_VAL),
                [&](const Index& i, const Expr& previous) {
                  return math::logAddExp(previous, cast(x(i), DType::F64));
                });
  });
  ops.add("linalg_vander (x, N=None)", powers);
  ops.add("diff (self, n=1, dim=-1, prepend=None, append=None)", diff);
  ops.add({"trapezoid.x trapz.x (y, x, dim=-1)", "trapezoid.dx trapz.dx (y, dx=1, dim=-1)"},
          trapezoids(false));
  ops.add({"cumulative_trapezoid.x (y, x, dim=-1)", "cumulative_trapezoid.dx (y, dx=1, dim=-1)"},
          trapezoids(true));
  ops.add({"gradient.scalarint (self, spacing=None, dim=None, edge_order=1)",
           "gradient.array (self, dim, edge_order=1)",
           "gradient.scalarrayint gradient.tensorarrayint (self, spacing, dim=None, edge_order=1)",
           "gradient.scalararray gradient.scalarrayarray gradient.tensorarray "
           "(self, spacing, dim, edge_order=1)"},
          gradient);
}

}  // namespace aotc::lowering
