// Bags of embeddings, and the other operators that take class or row numbers.
#include <algorithm>
#include <cmath>

#include "lowering/ops/elementwise.h"
#include "lowering/ops/magnitudes.h"
#include "lowering/ops/norms.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// Numbered as in ATen.
enum class BagMode : uint8_t { Sum, Mean, Max };

Tensor filled(Builder& builder, const Shape& shape, const Expr& value) {
  return builder.compute(shape, [&](const Index&) { return value; });
}

/// Combines `element(n, column)` into the row `rows[n]` of `base`, for each `n` in order.
Tensor accumulateRows(const Tensor& base, const Tensor& rows, Op combine,
                      const ElementFn& element) {
  Builder& builder = *base.builder;
  const auto target = [&](const Index& i) {
    return builder.lookup(rows({i[0]}), base.size(0), false,
                          [&](const Sym& row) { return base(with(i, 0, row)); });
  };
  return builder.scatter(
      base, with(base.shape, 0, rows.size(0)), target,
      [&](const Index& i, const Expr& old) { return apply(combine, old, element(i)); }, false);
}

/// How often each number below `limit` is in `numbers`.
Tensor tally(const Tensor& numbers, const Sym& limit) {
  return accumulateRows(filled(*numbers.builder, {limit}, ir::indexValue(0)), numbers, Op::Add,
                        [](const Index&) { return ir::indexValue(1); });
}

Tensor checkedOffsets(const Tensor& offsets, const Sym& count) {
  return offsets.builder->compute(offsets.shape, [&](const Index& i) {
    const auto at = [&](const Sym& n) { return cast(offsets({n}), DType::I64); };
    const Expr ascends = guarded(less(0, i[0]), at(i[0] - 1) <= at(i[0]), eq(at(i[0]), 0));
    return offsets.builder->check(
        ascends & (at(i[0]) >= 0) & (at(i[0]) <= indexValue(count)), at(i[0]),
        "the offsets of bags must ascend from 0, and lie within the indices");
  });
}

/// For each of `count` positions, the last bag that starts at or before it.
Tensor bagsOfPositions(const Tensor& starts, const Sym& count) {
  const Tensor opened = tally(starts, count + 1);
  return scan(narrow(opened, 0, 0, count), 0, DType::I64, ir::indexValue(-1),
              [&](const Index& i, const Expr& previous) { return previous + opened(i); });
}

/// The length of every bag, if the offsets are a range from 0 that nothing can have written to.
/// That is how torch passes a matrix of indices.
std::optional<Sym> commonLength(const Call& call) {
  const Value offsets = call.arg("offsets").get<Value>();
  std::optional<Sym> length;
  for (const Node& node : call.builder().graph().body.nodes) {
    if (node.op() != call.node().op() && std::ranges::count(operandsOf(node), offsets) != 0)
      return std::nullopt;
    if (node.op() != "aten.arange.start_step" || node.results.at(0) != offsets) continue;
    const auto number = [&](std::string_view name) {
      return node.aten().find(name) != nullptr ? node.aten().arg(name).getIf<Sym>() : nullptr;
    };
    if (number("start") != nullptr && *number("start") == 0 && number("step") != nullptr)
      length = *number("step");
  }
  return length;
}

/// Sums `term(position, column)` over each of `bags` runs of `length` positions, all in parallel.
Tensor sumRuns(Builder& builder, const Shape& bags, const Sym& length, const ElementFn& term) {
  return builder.compute(bags, [&](const Index& i) {
    return reduce(Op::Add, {length},
                  [&](const Index& k) { return term(with(i, 0, i[0] * length + k[0])); });
  });
}

/// Likewise over runs that go from one of `starts` to the next, or else to `count`.
Tensor sumRuns(const Shape& bags, const Tensor& starts, const Sym& count, const ElementFn& term) {
  return starts.builder->compute(bags, [&](const Index& i) {
    const Expr next =
        guarded(less(i[0] + 1, starts.size(0)), starts({i[0] + 1}), indexValue(count));
    return let(starts({i[0]}), count + 1, [&](const Sym& start) {
      return let(next, count + 1, [&](const Sym& end) {
        return reduce(Op::Add, {count}, [&](const Index& k) {
          return guarded(less(start + k[0], end), term(with(i, 0, start + k[0])), 0);
        });
      });
    });
  });
}

Results embeddingBag(const Call& call) {
  Builder& builder = call.builder();
  const Tensor table = call.tensor("weight");
  const Tensor ids = convert(call.tensor("indices"), DType::I64);
  const Tensor offsets = call.tensor("offsets");
  if (ids.rank() != 1) throw Unsupported("its indices must be a vector");
  const auto mode = static_cast<BagMode>(call.integer("mode"));
  const Sym bags = offsets.size(0) - (call.flag("include_last_offset") ? 1 : 0);
  builder.require(lessEqual(0, bags), "include_last_offset needs at least one offset");
  Sym padding = call.has("padding_idx") ? call.size("padding_idx") : -1;
  if (call.has("padding_idx") && call.node().op().ends_with(".padding_idx")) {
    padding = mod(padding, table.size(0));
  }

  // For the greatest, padding and what follows the last bag go into one more bag, which is dropped.
  const Tensor edges = checkedOffsets(offsets, ids.size(0));
  const Tensor owners = bagsOfPositions(edges, ids.size(0));
  const auto pads = [&](const Expr& id) { return eq(id, indexValue(padding)) & (id >= 0); };
  const Tensor rows = map({owners, ids}, [&](const Scalars& x) {
    return select(pads(x[1]) | (x[0] < 0), indexValue(bags), x[0]);
  });
  const std::optional<Tensor> weights = call.optionalTensor("per_sample_weights");
  if (weights) broadcastShapes(builder, {weights->shape, ids.shape});
  const Expr none = identityOf(Op::Min, DType::I64);
  const Tensor starts = accumulateRows(filled(builder, {bags + 1}, none), rows, Op::Min,
                                       [](const Index& i) { return indexValue(i[0]); });
  const auto element = [&](const Index& i) {
    const Expr found = builder.lookup(ids({i[0]}), table.size(0), false,
                                      [&](const Sym& id) { return widen(table({id, i[1]})); });
    if (mode == BagMode::Max) {
      // Eager's greatest is NaN only if the first of its bag is.
      const Expr isFirst = builder.lookup(rows({i[0]}), bags + 1, false, [&](const Sym& bag) {
        return eq(starts({bag}), indexValue(i[0]));
      });
      return select(isNan(found) & ~isFirst, -HUGE_VAL, found);
    }
    return weights ? found * widen((*weights)({i[0]})) : found;
  };
  const Shape all = {bags + 1, table.size(1)};
  const std::optional<Sym> length = commonLength(call);
  const bool isRegular = length && bags == offsets.size(0) && ids.size(0) == bags * *length;
  const auto sumBags = [&](const Shape& shape, const ElementFn& term) {
    const auto unlessPadding = [&](const Index& i) {
      return padding == -1 ? term(i) : select(pads(ids({i[0]})), 0, term(i));
    };
    return isRegular ? sumRuns(builder, shape, *length, unlessPadding)
                     : sumRuns(shape, edges, ids.size(0), unlessPadding);
  };
  const Tensor totals =
      mode == BagMode::Max
          ? accumulateRows(filled(builder, all, identityOf(Op::Max, mathType(table.dtype))), rows,
                           Op::Max, element)
          : sumBags({bags, table.size(1)}, element);
  const Tensor sizes = sumBags({bags}, [](const Index&) { return ir::indexValue(1); });
  const Tensor result = builder.compute({bags, table.size(1)}, [&](const Index& i) {
    if (mode == BagMode::Sum) return cast(totals(i), table.dtype);
    const Expr size = cast(sizes({i[0]}), totals.dtype);
    return cast(select(eq(size, 0), 0, mode == BagMode::Mean ? totals(i) / size : totals(i)),
                table.dtype);
  });

  // The rest are for a backward pass, and eager leaves them empty where that has no use for them.
  const Tensor counts = builder.compute(Shape(call.traced(2).shape), [&](const Index& i) {
    return cast(guarded(less(i[0], bags), sizes(i), 0), call.traced(2).dtype);
  });
  Tensors results = {result, unusedResult(call, 1), counts, unusedResult(call, 3)};
  if (call.traced(1).shape == ids.shape) results[1] = asTraced(call, owners, 1);
  if (mode == BagMode::Max) {
    const Tensor first =
        accumulateRows(filled(builder, all, none), rows, Op::Min, [&](const Index& i) {
          const Expr most = builder.lookup(rows({i[0]}), bags + 1, false,
                                           [&](const Sym& bag) { return totals({bag, i[1]}); });
          return select(element(i) < most, none, indexValue(i[0]));
        });
    const Tensor chosen = builder.compute(result.shape, [&](const Index& i) {
      const Expr id =
          builder.lookup(first(i), ids.size(0), false, [&](const Sym& n) { return ids({n}); });
      return apply(Op::If, {eq(first(i), none), ir::indexValue(0), id});
    });
    results[3] = asTraced(call, chosen, 3);
  }
  return results;
}

Tensor embeddingBackward(const Call& call) {
  const Tensor ids =
      convert(reshape(call.tensor("indices"), {call.tensor("indices").numel()}), DType::I64);
  const Tensor gradient = reshape(call.self(), {ids.size(0), call.self().size(-1)});
  const DType dtype = mathType(gradient.dtype);
  const Shape shape = {call.size("num_weights"), gradient.size(1)};
  const Tensor sums = accumulateRows(filled(call.builder(), shape, constant(dtype, 0)), ids,
                                     Op::Add, [&](const Index& i) { return widen(gradient(i)); });
  const Tensor uses = tally(ids, shape[0]);
  return call.builder().compute(shape, [&](const Index& i) {
    const Expr count = cast(maximum(uses({i[0]}), 1), dtype);
    const Expr sum = call.flag("scale_grad_by_freq") ? sums(i) / count : sums(i);
    return cast(select(condition(equal(i[0], call.size("padding_idx"))), 0, sum), gradient.dtype);
  });
}

/// Shrinks the rows that `indices` names to a norm of at most `max_norm`.
Tensor renormalizeRows(const Call& call) {
  const Tensor table = call.self();
  Builder& builder = call.builder();
  const Tensor ids = reshape(call.tensor("indices"), {call.tensor("indices").numel()});
  const auto rowOf = [&](const Index& i) {
    return builder.lookup(ids({i[0]}), table.size(0), true,
                          [&](const Sym& id) { return table({id, i[1]}); });
  };
  const Tensor rows = builder.compute({ids.size(0), table.size(1)}, rowOf);
  const Tensor norms = vectorNorm(rows, Axes(rows, {1}), call.real("norm_type"));
  const Expr most = call.scalar("max_norm", norms.dtype);
  const auto shrunk = [&](const Index& i, const Expr&) {
    const Expr norm = norms.broadcast(i);
    return widen(rows(i)) * select(norm > most, most / (norm + 1e-7), 1);
  };
  return builder.scatter(table, rows.shape, rowOf, shrunk, false);
}

Tensor oneHot(const Call& call) {
  const Tensor x = call.self();
  const Sym classes = call.size("num_classes");
  if (classes == -1) throw Unsupported("it needs `num_classes`");
  return call.builder().compute(concat(x.shape, {classes}), [&](const Index& i) {
    return call.builder().lookup(x(without(i, x.rank())), classes, false,
                                 [&](const Sym& hot) { return indexValue(equal(hot, i.back())); });
  });
}

}  // namespace

void addEmbeddingOperators(OperatorTable& ops) {
  constexpr std::string_view kBag =
      "weight, indices, offsets, scale_grad_by_freq=False, mode=0, sparse=False, "
      "per_sample_weights=None, include_last_offset=False";
  ops.add(fmt::format("embedding_bag ({})", kBag), embeddingBag);
  ops.add(fmt::format("_embedding_bag _embedding_bag_forward_only ({}, padding_idx=-1)", kBag),
          embeddingBag);
  ops.add(
      "embedding_bag.padding_idx (weight, indices, offsets, scale_grad_by_freq, mode, sparse, "
      "per_sample_weights, include_last_offset, padding_idx)",
      embeddingBag);
  ops.add(
      "embedding_dense_backward (grad_output, indices, num_weights, padding_idx, "
      "scale_grad_by_freq)",
      embeddingBackward);
  ops.add("embedding_renorm (self, indices, max_norm, norm_type)", renormalizeRows);
  ops.add("one_hot (self, num_classes=-1)", oneHot);
}

}  // namespace aotc::lowering
