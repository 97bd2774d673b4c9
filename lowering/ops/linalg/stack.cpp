#include "lowering/ops/linalg/stack.h"

#include "lowering/ops/loops.h"
#include "lowering/ops/reductions.h"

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
                     ? call.builder().compute(
                           traced.shape, [&](const Index&) { return constant(traced.dtype, 0); })
                     : clone(convert(reshape(results[n], traced.shape), traced.dtype));
  }
  return results;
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

void forEach(Builder& builder, const Sym& count, const std::function<void(const Sym&)>& step) {
  if (count != 0) repeat(builder, count, step);
}

void update(const Tensor& x, const ElementFn& element) {
  x.builder->write(x, x.builder->compute(x.shape, element));
}

Tensor solveTriangular(const Tensor& a, const Tensor& b, bool upper, bool unit) {
  const Sym n = a.size(1);
  a.builder->require(equal(a.size(2), n), "a matrix of {0} by {1} is not square", n, a.size(2));
  a.builder->require(equal(b.size(1), n), "sizes {0} and {1} must match", b.size(1), n);
  Tensor x = clone(b);
  forEach(*a.builder, n, [&](const Sym& step) {
    const Sym j = upper ? n - 1 - step : step;
    const Tensor found = a.builder->compute(without(x.shape, 1), [&](const Index& i) {
      return unit ? x({i[0], j, i[1]}) : x({i[0], j, i[1]}) / a({i[0], j, j});
    });
    update(x, [&](const Index& i) {
      const Expr known = found({i[0], i[2]});
      const Expr isOpen = condition(upper ? less(i[1], j) : less(j, i[1]));
      return select(condition(equal(i[1], j)), known,
                    select(isOpen, x(i) - a({i[0], i[1], j}) * known, x(i)));
    });
  });
  return x;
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

}  // namespace aotc::lowering::linalg
