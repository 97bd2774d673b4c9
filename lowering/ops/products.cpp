// Products of vectors, Kronecker products, and chains and powers of matrices.
#include <algorithm>
#include <limits>

#include "lowering/ops/einsum.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/linalg/stack.h"
#include "lowering/ops/matmul.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

Tensor multiplied(const Tensor& a, const Tensor& b) {
  return pointwise({a, b}, Promote::Common, [](const Scalars& x) { return times(x[0], x[1]); });
}

Tensor kron(const Call& call) {
  const Tensor a = call.self();
  const Tensor b = call.tensor("other");
  const size_t rank = std::max(a.shape.size(), b.shape.size());
  const Shape blocks = concat(Shape(rank - a.shape.size(), 1), a.shape);
  const Shape block = concat(Shape(rank - b.shape.size(), 1), b.shape);
  Shape left;
  Shape right;
  Shape shape;
  for (size_t d = 0; d < rank; ++d) {
    left = concat(left, {blocks[d], 1});
    right = concat(right, {1, block[d]});
    shape.push_back(blocks[d] * block[d]);
  }
  return reshape(multiplied(reshape(a, left), reshape(b, right)), shape);
}

Tensor addOuter(const Call& call) {
  const Tensors operands = {call.self(), unsqueeze(call.tensor("vec1"), 1), call.tensor("vec2")};
  return pointwise(operands, Promote::Common, [&](const Scalars& x) {
    const DType dtype = x[0].dtype();
    Expr product = times(times(call.scalar("alpha", dtype), x[1]), x[2]);
    const Expr beta = call.scalar("beta", dtype);
    if (beta == constant(dtype, 0)) return product;
    return dtype == DType::Bool ? (beta & x[0]) | product : beta * x[0] + product;
  });
}

Tensor cross(const Call& call) {
  const Shape shape =
      broadcastShapes(call.builder(), {call.self().shape, call.tensor("other").shape});
  const Tensor a = expand(call.self(), shape);
  const Tensor b = expand(call.tensor("other"), shape);
  int axis = call.has("dim") ? a.axis(call.integer("dim")) : 0;
  for (; !call.has("dim") && a.size(axis) != 3; ++axis) {
    call.builder().require(negate(equal(shape[axis], 3)),
                           "cross would take another dimension than during export; pass `dim`");
  }
  return call.builder().compute(shape, [&](const Index& i) {
    const Index next = with(i, axis, mod(i[axis] + 1, 3));
    const Index last = with(i, axis, mod(i[axis] + 2, 3));
    return cast(widen(a(next)) * widen(b(last)) - widen(a(last)) * widen(b(next)), a.dtype);
  });
}

/// Multiplies in the order that takes the fewest operations at the example's sizes.
Tensor multiplyChain(const Tensors& chain) {
  const size_t count = chain.size();
  std::vector<double> sizes = {
      static_cast<double>(chain.at(0).rank() == 1 ? 1 : chain[0].size(0).hint())};
  for (size_t i = 0; i < count; ++i) {
    sizes.push_back(
        static_cast<double>(i > 0 && chain[i].rank() == 1 ? 1 : chain[i].size(-1).hint()));
  }
  // By the first and the last of a run: its cost, and the last of its left part.
  std::vector best(count, std::vector<std::pair<double, size_t>>(count));
  for (size_t last = 1; last < count; ++last) {
    for (size_t first = last; first-- > 0;) {
      best[first][last].first = std::numeric_limits<double>::infinity();
      for (size_t cut = first; cut < last; ++cut) {
        const double cost = best[first][cut].first + best[cut + 1][last].first +
                            (sizes[first] * sizes[cut + 1] * sizes[last + 1]);
        best[first][last] = std::min(best[first][last], {cost, cut});
      }
    }
  }
  const std::function<Tensor(size_t, size_t)> run = [&](size_t first, size_t last) {
    if (first == last) return chain[first];
    const Tensor left = run(first, best[first][last].second);
    return convert(matmul(left, run(best[first][last].second + 1, last)), left.dtype);
  };
  return count == 1 ? clone(chain[0]) : run(0, count - 1);
}

Tensor matrixPower(const Tensor& x, int64_t exponent) {
  if (exponent < 0) {
    const linalg::Inverse inverse = linalg::invert(linalg::squareStackOf(x));
    linalg::requireSuccess(inverse.failures, "a singular matrix has no negative power");
    return convert(matrixPower(reshape(inverse.matrices, x.shape), -exponent), x.dtype);
  }
  if (exponent == 0) {
    return x.builder->compute(x.shape, [&](const Index& i) {
      return cast(condition(equal(i.back(), i.at(i.size() - 2))), x.dtype);
    });
  }
  if (exponent == 1) return clone(x);
  const Tensor even = matrixPower(convert(matmul(x, x), x.dtype), exponent / 2);
  return exponent % 2 == 0 ? even : convert(matmul(even, x), x.dtype);
}

}  // namespace

void addProductOperators(OperatorTable& ops) {
  ops.add("inner (self, other)", [](const Call& c) {
    const Tensor other = c.tensor("other");
    if (c.self().rank() == 0 || other.rank() == 0) return multiplied(c.self(), other);
    return tensordot(c.self(), other, {-1}, {-1});
  });
  ops.add("linalg_vecdot (x, y, dim=-1)", [](const Call& c) {
    const Tensor products = map({c.tensor("x"), c.tensor("y")},
                                [](const Scalars& e) { return widen(e[0]) * widen(e[1]); });
    const Axes axes(products, {c.integer("dim")});
    const Tensor sum = axes.reduce(Op::Add, [&](const Index& i) { return products(i); });
    return axes.finish(convert(sum, c.traced().dtype), false);
  });
  ops.add("kron (self, other)", kron);
  ops.add("outer ger (self, vec2)",
          [](const Call& c) { return multiplied(unsqueeze(c.self(), 1), c.tensor("vec2")); });
  ops.add("addr (self, vec1, vec2, beta=1, alpha=1)", addOuter);
  ops.add({"cross (self, other, dim=None)", "linalg_cross (self, other, dim=-1)"}, cross);
  ops.add({"linalg_multi_dot (tensors)", "chain_matmul (matrices)"},
          [](const Call& c) { return multiplyChain(c.tensors(c.parameters()[0].name)); });
  ops.add("matrix_power linalg_matrix_power (self, n)",
          [](const Call& c) { return matrixPower(c.self(), c.integer("n")); });
}

}  // namespace aotc::lowering
