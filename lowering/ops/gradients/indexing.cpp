// The gradients of operators that pick elements: views, max pools and bags of embeddings.
#include "lowering/ops/elementwise.h"
#include "lowering/ops/gradients/operators.h"
#include "lowering/ops/sorting.h"
#include "lowering/ops/views.h"
#include "lowering/ops/window.h"

namespace aotc::lowering::gradients {
namespace {

/// Zeros, with the gradient written through the view that `take` gives of them.
Lowering ofView(const std::function<Tensor(const Call&, const Tensor&)>& take) {
  return [=](const Call& call) {
    Tensor result = zeros(call.builder(), call.sizes("input_sizes"), call.self().dtype);
    call.builder().write(take(call, result), call.self());
    return result;
  };
}

Tensor ofUnfold(const Call& call) {
  const Shape shape = call.sizes("input_sizes");
  // A tensor of rank 0 is unfolded as one element.
  const Tensor gradient = shape.empty() ? unsqueeze(call.self(), 0) : call.self();
  const Shape kept = shape.empty() ? Shape{1} : shape;
  const int axis = Tensor{.shape = kept}.axis(call.integer("dim"));
  const Window window{.kernel = {call.size("size")},
                      .stride = {call.size("step")},
                      .padding = {0},
                      .dilation = {1}};
  const auto sum = [&](const Index& i) {
    const auto term = [&](const Index& place, const Index& tap) {
      return widen(gradient(concat(with(i, axis, place[0]), tap)));
    };
    return cast(window.sumAt({i[axis]}, {gradient.size(axis)}, term), gradient.dtype);
  };
  return reshape(call.builder().compute(kept, sum), shape);
}

Tensor ofMaxPool(const Call& call, size_t dims) {
  Builder& builder = call.builder();
  const Tensor x = call.tensor("self");
  const Tensor gradient = call.self();
  const Tensor positions = call.tensor("indices");
  const Sym area = product(lastOf(x.shape, dims));
  const Shape planes =
      broadcastShapes(builder, {beforeLast(x.shape, dims), beforeLast(gradient.shape, dims)});
  const Tensor sums = zeros(builder, concat(planes, {area}), mathType(x.dtype));
  const auto target = [&](const Index& i) {
    return builder.lookup(positions.broadcast(i), area, false,
                          [&](const Sym& k) { return sums(concat(beforeLast(i, dims), {k})); });
  };
  const auto add = [&](const Index& i, const Expr& old) { return old + widen(gradient(i)); };
  const Shape domain = broadcastShapes(builder, {gradient.shape, positions.shape});
  return reshape(convert(builder.scatter(sums, domain, target, add, false), x.dtype), x.shape);
}

/// Numbered as in ATen.
enum class BagMode : uint8_t { Sum, Mean, Max };

/// For each index, its bag, or -1 for padding and for what follows the last bag.
Tensor bagsOf(const Call& call) {
  const Tensor ids = call.tensor("indices");
  const Tensor offsets = call.tensor("offsets");
  return call.builder().compute(ids.shape, [&](const Index& i) {
    const Expr opened = partitionPoint(offsets.numel(), [&](const Sym& k) {
      return cast(offsets({k}), DType::I64) <= indexValue(i[0]);
    });
    const Expr pads = eq(cast(ids(i), DType::I64), indexValue(call.size("padding_idx")));
    return select(pads | (opened > indexValue(call.self().size(0))), -1, opened - 1);
  });
}

/// `use` of a bag, or 0 if there is none.
Expr inBag(const Call& call, const Expr& bag, const std::function<Expr(const Sym&)>& use) {
  const Expr value = let(bag, call.self().size(0), use);
  return apply(Op::If, {bag >= 0, value, constant(value.dtype(), 0)});
}

Tensor ofBagTable(const Call& call) {
  if (call.flag("sparse") || call.flag("scale_grad_by_freq"))
    throw Unsupported("it gives a dense gradient, not scaled by frequency");
  Builder& builder = call.builder();
  const Tensor gradient = call.self();
  const auto mode = static_cast<BagMode>(call.integer("mode"));
  const Sym rows = call.size("num_weights");
  const Tensor sums = zeros(builder, {rows, gradient.size(1)}, mathType(gradient.dtype));
  const auto accumulate = [&](const Sym& count, const ElementFn& row, const ElementFn& share) {
    const auto target = [&](const Index& i) {
      return builder.lookup(row(i), rows, false, [&](const Sym& k) { return sums({k, i[1]}); });
    };
    const auto add = [&](const Index& i, const Expr& old) { return old + share(i); };
    return convert(builder.scatter(sums, {count, gradient.size(1)}, target, add, false),
                   gradient.dtype);
  };
  const auto sizeOf = [&](const Sym& bag) {
    return cast(call.tensor("bag_size")({bag}), sums.dtype);
  };
  if (mode == BagMode::Max) {
    return accumulate(
        gradient.size(0),
        [&](const Index& i) {
          return select(sizeOf(i[0]) > 0, call.tensor("maximum_indices")(i), 0);
        },
        [&](const Index& i) { return select(sizeOf(i[0]) > 0, widen(gradient(i)), 0); });
  }
  const Tensor bags = bagsOf(call);
  return accumulate(
      bags.numel(), [&](const Index& i) { return call.tensor("indices")({i[0]}); },
      [&](const Index& i) {
        return inBag(call, bags({i[0]}), [&](const Sym& bag) {
          Expr share = widen(gradient({bag, i[1]}));
          if (call.has("per_sample_weights"))
            share = share * widen(call.tensor("per_sample_weights")({i[0]}));
          return mode == BagMode::Mean ? share / sizeOf(bag) : share;
        });
      });
}

Tensor ofBagWeights(const Call& call) {
  const Tensor gradient = call.self();
  const Tensor table = call.tensor("weight");
  const Tensor bags = bagsOf(call);
  call.builder().require(equal(table.size(1), gradient.size(1)),
                         "the table has {0} columns, but the gradient has {1}", table.size(1),
                         gradient.size(1));
  return call.builder().compute(bags.shape, [&](const Index& i) {
    const auto dotted = [&](const Sym& bag) {
      return call.builder().lookup(
          call.tensor("indices")(i), table.size(0), false, [&](const Sym& id) {
            return reduce(Op::Add, {table.size(1)}, [&](const Index& k) {
              return widen(gradient({bag, k[0]})) * widen(table({id, k[0]}));
            });
          });
    };
    return cast(inBag(call, bags(i), dotted), gradient.dtype);
  });
}

}  // namespace

void addIndexingOperators(OperatorTable& ops) {
  ops.add("select_backward (grad_output, input_sizes, dim, index)",
          ofView([](const Call& c, const Tensor& x) {
            return selectAt(x, c.integer("dim"), c.size("index"));
          }));
  ops.add("slice_backward (grad_output, input_sizes, dim, start, end, step)",
          ofView([](const Call& c, const Tensor& x) {
            return slice(x, c.integer("dim"), c.size("start"), c.size("end"), c.size("step"));
          }));
  ops.add("diagonal_backward (grad_output, input_sizes, offset, dim1, dim2)",
          ofView([](const Call& c, const Tensor& x) {
            return diagonal(x, c.integer("offset"), c.integer("dim1"), c.integer("dim2"));
          }));
  ops.add("unfold_backward (grad_in, input_sizes, dim, size, step)", ofUnfold);
  for (size_t dims = 2; dims <= 3; ++dims) {
    ops.add({fmt::format("adaptive_max_pool{}d_backward (grad_output, self, indices)", dims),
             fmt::format("fractional_max_pool{}d_backward (grad_output, self, kernel_size, "
                         "output_size, indices)",
                         dims)},
            [=](const Call& c) { return ofMaxPool(c, dims); });
  }
  ops.add(
      "_embedding_bag_backward (grad, indices, offsets, offset2bag, bag_size, maximum_indices, "
      "num_weights, scale_grad_by_freq, mode, sparse, per_sample_weights, padding_idx=-1)",
      ofBagTable);
  ops.add(
      "_embedding_bag_per_sample_weights_backward (grad, weight, indices, offsets, offset2bag, "
      "mode, padding_idx=-1)",
      ofBagWeights);
}

}  // namespace aotc::lowering::gradients
