// Operators that write, or combine, at positions held in tensors.
#include <algorithm>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/index.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/sorting.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// The load of `base` that an index into the source stands for.
using Target = std::function<Expr(const Tensor& base, const Index&)>;

Op combinerOf(std::string_view reduction) {
  if (reduction == "sum" || reduction == "add" || reduction == "mean") return Op::Add;
  if (reduction == "prod" || reduction == "multiply") return Op::Mul;
  if (reduction == "amax" || reduction == "max") return Op::Max;
  if (reduction == "amin" || reduction == "min") return Op::Min;
  throw Unsupported("the reduction '{}' is not known", reduction);
}

Expr combined(Op op, const Expr& a, const Expr& b) {
  if (op == Op::Add) return plus(widen(a), widen(b));
  return op == Op::Mul ? times(widen(a), widen(b)) : apply(op, widen(a), widen(b));
}

/// `base` with each element of `source` stored at its target or, given a reduction, combined with
/// what is there.
Tensor scatter(const Tensor& base, const Tensor& source, const Target& target,
               std::string_view reduction, bool includesBase = true) {
  Builder& builder = *base.builder;
  const auto update = [&](const Tensor& x,
                          const std::function<Expr(const Index&, const Expr&)>& fn) {
    return builder.scatter(
        x, source.shape, [&](const Index& i) { return target(x, i); }, fn, false);
  };
  if (reduction.empty())
    return update(base, [&](const Index& i, const Expr&) { return source(i); });

  const Op op = combinerOf(reduction);
  const auto reset = [&](const Index&, const Expr&) { return identityOf(op, base.dtype); };
  const Tensor totals =
      update(includesBase ? base : update(base, reset), [&](const Index& i, const Expr& old) {
        return combined(op, old, cast(source(i), base.dtype));
      });
  if (reduction != "mean") return totals;
  const Tensor own = builder.compute(
      base.shape, [&](const Index&) { return ir::indexValue(includesBase ? 1 : 0); });
  const Tensor counts = update(own, [](const Index&, const Expr& old) { return old + 1; });
  return map({totals, counts}, [&](const Scalars& e) {
    const Expr count = maximum(e[1], 1);
    if (isFloat(base.dtype))
      return cast(widen(e[0]) / cast(count, mathType(base.dtype)), base.dtype);
    const Expr total = cast(e[0], DType::I64);
    return cast(total / count - cast(total / count * count > total, DType::I64), base.dtype);
  });
}

/// With the call's `reduce` and `include_self`, if it has them.
Tensor scatterAs(const Call& call, const Tensor& base, const Tensor& source, const Target& target,
                 std::string_view reduction) {
  if (call.has("reduce")) reduction = call.text("reduce");
  const bool includesBase = !call.has("include_self") || call.flag("include_self");
  // A total in half precision would stop growing.
  const Op op = reduction.empty() ? Op::Max : combinerOf(reduction);
  const Tensor totals =
      isHalf(base.dtype) && (op == Op::Add || op == Op::Mul) ? convert(base, DType::F32) : base;
  const Tensor terms = reduction.empty() ? source : convert(source, base.dtype);
  const Tensor result =
      convert(scatter(totals, terms, target, reduction, includesBase), base.dtype);
  return result.shape == call.self().shape ? result : reshape(result, call.self().shape);
}

/// Each element has a position of its own.
Lowering byElement(std::string_view reduction) {
  return [=](const Call& call) {
    const Tensor x = atLeast(call.self(), 1);
    const Tensor positions = atLeast(call.tensor("index"), 1);
    if (positions.numel() == 0) return clone(call.self());
    const int axis = x.axis(call.integer("dim"));
    const Tensor given = call.has("value") ? expand(call.tensor("value"), positions.shape)
                                           : atLeast(call.tensor("src"), 1);
    requireWithin(positions, x, axis);
    requireWithin(positions, given, -1);
    const Tensor source =
        call.builder().view(given, positions.shape, [](const Index& i) { return i; });
    return scatterAs(
        call, x, source,
        [&](const Tensor& base, const Index& i) { return along(base, i, axis, positions(i)); },
        reduction);
  };
}

/// Whole slices along `dim` share a position.
Lowering bySlice(std::string_view reduction) {
  return [=](const Call& call) {
    const Tensor x = atLeast(call.self(), 1);
    const Tensor positions = atLeast(call.tensor("index"), 1);
    const int axis = x.axis(call.integer("dim"));
    const bool fills = call.has("value");
    Tensor source =
        expand(call.tensor(fills ? "value" : "source"), with(x.shape, axis, positions.shape[0]));
    if (call.has("alpha")) {
      source = pointwise({source}, Promote::Common, [&](const Scalars& e) {
        return times(e[0], call.scalar("alpha", e[0].dtype()));
      });
    }
    return scatterAs(
        call, x, source,
        [&](const Tensor& base, const Index& i) {
          return along(base, i, axis, positions({i[axis]}), fills);
        },
        reduction);
  };
}

/// `x[mask] = value`, which needs no positions when the value is the same at all of them.
std::optional<Tensor> putUnderMask(const Call& call, const Tensor& values) {
  const auto& indices = call.arg("indices").get<Arg::List>();
  const auto isGiven = [](const Arg& item) { return !item.isNone(); };
  if (std::ranges::count_if(indices, isGiven) != 1) return std::nullopt;
  const size_t first = std::ranges::find_if(indices, isGiven) - indices.begin();
  const Tensor x = call.self();
  const Tensor mask = call.tensorOf(indices[first]);
  if (!isMask(mask)) return std::nullopt;
  requireMaskFits(mask, x, first);
  const size_t end = first + mask.rank();
  const size_t after = std::min(x.shape.size() - end, values.shape.size());
  const Shape tail = sliceOf(values.shape, values.rank() - after, values.rank());
  if (product(sliceOf(values.shape, 0, values.rank() - after)) != 1) return std::nullopt;
  const Tensor spread = expand(reshape(values, tail), x.shape);
  return call.builder().compute(x.shape, [&](const Index& i) {
    const Expr value = cast(spread(i), x.dtype);
    const Expr next =
        call.flag("accumulate") ? cast(combined(Op::Add, x(i), value), x.dtype) : value;
    return select(cast(mask(sliceOf(i, first, end)), DType::Bool), next, x(i));
  });
}

Tensor putAt(const Call& call, const AdvancedIndex& index, Tensor values, bool accumulates) {
  while (values.shape.size() > index.shape().size())
    values = reshape(values, without(values.shape, 0));
  return scatter(
      call.self(), expand(values, index.shape()),
      [&](const Tensor&, const Index& i) { return index.element(i); }, accumulates ? "sum" : "");
}

Tensor indexPut(const Call& call) {
  const Tensor values = call.tensor("values");
  if (const std::optional<Tensor> result = putUnderMask(call, values)) return *result;
  return putAt(call, AdvancedIndex(call), values, call.flag("accumulate"));
}

Tensor segmentReduce(const Call& call) {
  Builder& builder = call.builder();
  const Tensor data = call.self();
  const int axis = data.axis(call.integer("axis"));
  const std::string& reduction = call.text("reduce");
  const Op op = combinerOf(reduction);
  const bool byOffsets = call.has("offsets");
  const Tensor given = convert(call.tensor(byOffsets ? "offsets" : "lengths"), DType::I64);
  const Tensor ends = byOffsets ? given : runningCount(given, axis);
  const Sym count = given.size(axis) - (byOffsets ? 1 : 0);
  // Where a segment starts, in the row of `i`.
  const auto start = [&](const Index& i, const Sym& segment) {
    const Index row = sliceOf(i, 0, axis);
    if (byOffsets) return ends(concat(row, {segment}));
    return guarded(less(0, segment), ends(concat(row, {segment - 1})), 0);
  };
  const DType real = mathType(data.dtype);
  const Expr initial = call.has("initial") ? call.scalar("initial", real) : identityOf(op, real);
  // One more segment on each side takes the elements that belong to none.
  const Tensor blank =
      builder.compute(with(data.shape, axis, count + 2), [&](const Index&) { return initial; });
  const Tensor totals = scatter(
      blank, data,
      [&](const Tensor& base, const Index& i) {
        const auto hasStarted = [&](const Sym& k) { return start(i, k) <= indexValue(i[axis]); };
        return elementAt(base, i, axis, partitionPoint(count + 1, hasStarted));
      },
      op == Op::Add ? "sum" : reduction);
  return builder.compute(with(data.shape, axis, count), [&](const Index& i) {
    const Expr length = start(i, i[axis] + 1) - start(i, i[axis]);
    Expr value = totals(with(i, axis, i[axis] + 1));
    if (reduction == "mean")
      value = value / cast(call.has("initial") ? maximum(length, 1) : length, real);
    if (!byOffsets && !call.flag("unsafe")) {
      value =
          builder.check((length >= 0) & eq(start(i, count), indexValue(data.shape[axis])), value,
                        "the lengths of the segments are negative, or do not add up to the data's");
    }
    return cast(value, data.dtype);
  });
}

}  // namespace

void addScatterOperators(OperatorTable& ops) {
  ops.add("index_put _unsafe_index_put (self, indices, values, accumulate=False)", indexPut);
  ops.add("_unsafe_masked_index_put_accumulate (self, mask, indices, values)", [](const Call& c) {
    if (c.self().numel() == 0) return clone(c.self());
    const Tensor values = map({c.tensor("mask"), c.tensor("values")},
                              [](const Scalars& e) { return select(e[0], e[1], 0); });
    return putAt(c, AdvancedIndex(c, true), values, true);
  });
  ops.add("put (self, index, source, accumulate=False)", [](const Call& c) {
    const Tensor positions = flattened(c.tensor("index"));
    return scatterAs(
        c, flattened(c.self()), reshape(c.tensor("source"), positions.shape),
        [&](const Tensor& base, const Index& i) { return along(base, i, 0, positions(i), true); },
        c.flag("accumulate") ? "sum" : "");
  });
  ops.add({"scatter.src (self, dim, index, src)", "scatter.value (self, dim, index, value)",
           "scatter.reduce (self, dim, index, src, reduce)",
           "scatter.value_reduce (self, dim, index, value, reduce)",
           "scatter_reduce.two (self, dim, index, src, reduce, include_self=True)"},
          byElement(""));
  ops.add("scatter_add (self, dim, index, src)", byElement("sum"));
  ops.add({"index_copy (self, dim, index, source)",
           "index_fill.int_Scalar index_fill.int_Tensor (self, dim, index, value)",
           "index_reduce (self, dim, index, source, reduce, include_self=True)"},
          bySlice(""));
  ops.add("index_add (self, dim, index, source, alpha=1)", bySlice("sum"));
  ops.add(
      "segment_reduce (data, reduce, lengths=None, indices=None, offsets=None, axis=0, "
      "unsafe=False, initial=None)",
      segmentReduce);
}

}  // namespace aotc::lowering
