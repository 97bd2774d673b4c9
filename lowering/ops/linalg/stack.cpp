#include "lowering/ops/linalg/stack.h"

#include "lowering/ops/reductions.h"
#include "lowering/ops/sorting.h"

namespace aotc::lowering::linalg {

Shape batchOf(const Tensors& operands) {
  std::vector<Shape> batches;
  for (const Tensor& x : operands) {
    if (x.rank() < 2) throw Unsupported("it takes matrices, not a tensor of rank {}", x.rank());
    batches.push_back(sliceOf(x.shape, 0, x.rank() - 2));
  }
  return broadcastShapes(*operands.at(0).builder, batches);
}

Tensor stackOf(const Tensor& x, const Shape& batch) {
  const Tensor all = expand(convert(x, DType::F64), concat(batch, {x.size(-2), x.size(-1)}));
  return reshape(all, {product(batch), x.size(-2), x.size(-1)});
}

Tensor squareStackOf(const Tensor& x) {
  x.builder->require(equal(x.size(-2), x.size(-1)), "a matrix of {0} by {1} is not square",
                     x.size(-2), x.size(-1));
  return stackOf(x);
}

Tensors resultsOf(const Call& call, Tensors results) {
  results.resize(call.node().results.size());
  for (size_t n = 0; n < results.size(); ++n) {
    const ir::Tensor traced = call.traced(n);
    results[n] = product(traced.shape) == 0
                     ? zeros(call.builder(), traced.shape, traced.dtype)
                     : clone(convert(reshape(results[n], traced.shape), traced.dtype));
  }
  return results;
}

Tensor zeros(Builder& builder, const Shape& shape, DType dtype) {
  return builder.compute(shape, [&](const Index&) { return constant(dtype, 0); });
}

Tensor identity(Builder& builder, const Shape& shape) {
  return builder.compute(
      shape, [](const Index& i) { return cast(condition(equal(i[1], i[2])), DType::F64); });
}

Tensor upperPart(const Tensor& stack, const Sym& rows) {
  return stack.builder->compute(with(stack.shape, 1, rows), [&](const Index& i) {
    return select(condition(lessEqual(i[1], i[2])), stack(i), 0);
  });
}

Tensor mirrored(const Tensor& stack, bool upper) {
  return stack.builder->compute(stack.shape, [&](const Index& i) {
    const Expr isGiven = condition(upper ? lessEqual(i[1], i[2]) : lessEqual(i[2], i[1]));
    return select(isGiven, stack(i), stack({i[0], i[2], i[1]}));
  });
}

Tensor rowsAt(const Tensor& stack, const Tensor& order) {
  stack.builder->require(equal(stack.size(1), order.size(1)), "sizes {0} and {1} must match",
                         stack.size(1), order.size(1));
  return stack.builder->compute(
      stack.shape, [&](const Index& i) { return elementAt(stack, i, 1, order({i[0], i[1]})); });
}

Tensor overMatrices(const Tensor& stack, Op combine, const ElementFn& element) {
  return Axes::from(stack, 1).reduce(combine, element);
}

Expr positionOfGreatest(const Sym& count, const std::function<Expr(const Sym&)>& size) {
  const Expr greatest = reduce(Op::Max, {count}, [&](const Index& k) { return size(k[0]); });
  return reduce(Op::Min, {count}, [&](const Index& k) {
    return select(eq(size(k[0]), greatest), indexValue(k[0]), indexValue(count - 1));
  });
}

Tensor firstFailure(const Tensor& stack, const std::function<Expr(const Expr&)>& fails) {
  const Expr none = identityOf(Op::Min, DType::I64);
  return stack.builder->compute({stack.size(0)}, [&](const Index& i) {
    const Expr first = reduce(Op::Min, {min(stack.size(1), stack.size(2))}, [&](const Index& k) {
      return select(fails(stack({i[0], k[0], k[0]})), indexValue(k[0] + 1), none);
    });
    return select(eq(first, none), 0, first);
  });
}

void requireSuccess(const Tensor& failures, std::string message) {
  const Sym position = measureGreatest(failures);
  failures.builder->require(equal(position, 0), std::move(message), position);
}

bool checksErrors(const Call& call) {
  return !call.has("check_errors") || call.flag("check_errors");
}

}  // namespace aotc::lowering::linalg
