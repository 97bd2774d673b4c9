// The QR factorization.
#include "lowering/ops/linalg/householder.h"

#include "lowering/ops/linalg/stack.h"
#include "lowering/ops/linalg/triangular.h"

namespace aotc::lowering::linalg {
namespace {

/// Reflects the window of `x` from `start` on. `vector` is [count, the rows of that window].
void reflect(const Workspace& x, const Index& start, const Tensor& vector, const Tensor& scale) {
  const Shape sizes = {x.size(1) - start[0], x.size(2) - start[1]};
  const Tensor shares = x.temporary({sizes[1]}, [&](const Index& i) {
    return scale({i[0]}) * reduce(Op::Add, {sizes[0]}, [&](const Index& k) {
             return vector({i[0], k[0]}) * x({i[0], start[0] + k[0], start[1] + i[1]});
           });
  });
  x.set(start, sizes, [&](const Index& i) {
    return x(i) - vector({i[0], i[1] - start[0]}) * shares({i[0], i[2] - start[1]});
  });
}

/// The same by the product of several, or its transpose, which is 1 - V T Vᵀ. Each row of T follows
/// from those of the reflections that act before it, so they solve a triangular system.
void reflectByBlock(const Workspace& x, const Index& start, const Reflections& block,
                    bool transposes) {
  const Workspace v(*x.builder, block.vectors.shape, Layout::Columns, [&](const Index& i) {
    return select(condition(less(i[2], i[1])), block.vectors(i),
                  cast(condition(equal(i[1], i[2])), DType::F64));
  });
  const auto scaled = [&](const Tensor& rows) {
    return map({rows, unsqueeze(block.scales, 2)}, [](const Scalars& e) { return e[0] * e[1]; });
  };
  const Tensor gram = multiplyBlocks(transposed(v), v);
  const Tensor t = substitute(scaled(gram), scaled(identity(*x.builder, gram.shape)), Layout::Rows,
                              !transposes, true);
  // Transposed, so that the products read the columns of `x` where they lie.
  const Tensor old = transposed(window(x, start, {v.size(1), x.size(2) - start[1]}));
  const Tensor shares = multiplyBlocks(multiplyBlocks(old, v), transposed(t));
  x.place(start, transposed(minusProduct(old, shares, transposed(v))));
}

/// With `isTriangular`, no reflection changes the columns before its own.
Tensor reflected(const Reflections& all, const Tensor& given, bool transposes, bool isTriangular) {
  Builder& builder = *given.builder;
  const Sym count = all.scales.size(1);
  const Sym rows = all.vectors.size(1);
  builder.require(equal(given.size(1), rows), "sizes {0} and {1} must match", given.size(1), rows);
  builder.require(lessEqual(count, min(rows, all.vectors.size(2))),
                  "the matrix does not hold {0} reflections", count);
  const Workspace x(window(given, {0, 0}, {rows, given.size(2)}),
                    layoutFor(given, Layout::Columns));
  if (x.numel() == 0) return x;
  if (const std::optional<int64_t> block = blockFor(x, count); block && x.size(2) != 1) {
    forEachBlock(builder, count, *block, !transposes, [&](const Sym& first, const Sym& size) {
      const Reflections some = {window(all.vectors, {first, first}, {rows - first, size}),
                                window(all.scales, {first}, {size})};
      reflectByBlock(x, {first, isTriangular ? first : 0}, some, transposes);
    });
    return x;
  }
  forEach(builder, count, [&](const Sym& step) {
    const Sym j = transposes ? step : count - 1 - step;
    const Tensor vector = x.temporary({rows - j}, [&](const Index& i) {
      return select(condition(equal(i[1], 0)), 1, all.vectors({i[0], j + i[1], j}));
    });
    const Tensor scale = x.temporary({}, [&](const Index& i) { return all.scales({i[0], j}); });
    reflect(x, {j, isTriangular ? j : 0}, vector, scale);
  });
  return x;
}

Reflections factorizeColumns(const Tensor& stack, const Sym& steps, Layout layout) {
  Builder& builder = *stack.builder;
  const Workspace a(stack, layout);
  const Workspace scales(zeros(builder, {a.size(0), steps}), a.layout());
  forEach(builder, steps, [&](const Sym& j) {
    const Sym height = a.size(1) - j;
    const Reflection found =
        reflectionOf(a, height, [&](const Index& i) { return a({i[0], j + i[1], j}); });
    scales.place({j}, unsqueeze(found.scale, 1));
    a.set({j, j}, {height, 1}, [&](const Index& i) {
      return select(condition(equal(i[1], j)), found.image({i[0]}), found.vector({i[0], i[1] - j}));
    });
    reflect(a, {j, j + 1}, found.vector, found.scale);
  });
  return {a, scales};
}

/// From the call's first two arguments.
Reflections givenReflections(const Call& call) {
  const Tensor vectors = stackOf(call.self());
  const Tensor scales = convert(call.tensor(call.parameters().at(1).name), DType::F64);
  return {vectors, reshape(scales, {vectors.size(0), scales.size(-1)})};
}

}  // namespace

Reflection reflectionOf(const Workspace& like, const Sym& length, const ElementFn& element) {
  const auto head = [&](const Index& i) { return element({i[0], 0}); };
  const Tensor rest = like.temporary({}, [&](const Index& i) {
    return reduce(Op::Max, {length}, [&](const Index& k) {
      return select(condition(equal(k[0], 0)), 0, abs(element({i[0], k[0]})));
    });
  });
  const auto isIdentity = [&](const Index& i) { return eq(rest({i[0]}), 0); };
  // In this unit nothing overflows, and subnormal numbers get all of their bits.
  const auto unit = [&](const Index& i) {
    return clamp(maximum(rest({i[0]}), abs(head(i))), 0x1p-1000, 0x1p1000);
  };
  const auto scaled = [&](const Index& i) { return element(i) * (1 / unit(i)); };
  const Tensor image = like.temporary({}, [&](const Index& i) {
    const Expr squares = reduce(Op::Add, {length}, [&](const Index& k) {
      return scaled({i[0], k[0]}) * scaled({i[0], k[0]});
    });
    return -copySign(sqrt(squares), head(i));
  });
  const auto difference = [&](const Index& i) { return scaled({i[0], 0}) - image({i[0]}); };
  const auto vector = [&](const Index& i) {
    return select(condition(equal(i[1], 0)), 1,
                  select(isIdentity(i), 0, scaled(i) * (1 / difference(i))));
  };
  return {
      like.temporary({length}, vector),
      like.temporary(
          {}, [&](const Index& i) { return select(isIdentity(i), 0, -difference(i) / image(i)); }),
      like.temporary(
          {}, [&](const Index& i) { return select(isIdentity(i), head(i), image(i) * unit(i)); })};
}

Tensor Reflections::times(const Tensor& x, bool transposes) const {
  return reflected(*this, x, transposes, false);
}

Tensor Reflections::columns(const Sym& count) const {
  return reflected(*this, identity(*vectors.builder, with(vectors.shape, 2, count)), false, true);
}

Reflections triangularize(const Tensor& stack) {
  Builder& builder = *stack.builder;
  const Sym steps = min(stack.size(1), stack.size(2));
  const std::optional<int64_t> block = blockFor(stack, steps);
  if (!block) return factorizeColumns(stack, steps, layoutFor(stack, Layout::Columns));
  const Workspace a(stack, Layout::Columns);
  const Workspace scales(zeros(builder, {a.size(0), steps}), Layout::Rows);
  forEachBlock(builder, steps, *block, false, [&](const Sym& first, const Sym& size) {
    const Reflections panel = factorizeColumns(window(a, {first, first}, {a.size(1) - first, size}),
                                               size, Layout::Columns);
    a.place({first, first}, panel.vectors);
    scales.place({first}, panel.scales);
    reflectByBlock(a, {first, first + size}, panel, true);
  });
  return {a, scales};
}

void addHouseholderOperators(OperatorTable& ops) {
  ops.add("geqrf (self)", [](const Call& c) {
    const Reflections found = triangularize(stackOf(c.self()));
    return resultsOf(c, {found.vectors, found.scales});
  });
  ops.add("linalg_qr (A, mode='reduced')", [](const Call& c) {
    const Reflections found = triangularize(stackOf(c.self()));
    const Sym side = c.text("mode") == "complete" ? found.vectors.size(1) : found.scales.size(1);
    return resultsOf(
        c, {found.columns(c.text("mode") == "r" ? 0 : side), upperPart(found.vectors, side)});
  });
  ops.add({"linalg_householder_product (input, tau)", "orgqr (self, input2)"}, [](const Call& c) {
    return resultsOf(c, {givenReflections(c).columns(c.self().size(-1))});
  });
  ops.add("ormqr (self, input2, input3, left=True, transpose=False)", [](const Call& c) {
    const bool left = c.flag("left");
    const auto turned = [&](const Tensor& x) { return left ? x : transposed(x); };
    const Tensor x = turned(stackOf(c.tensor("input3"), batchOf({c.self()})));
    return resultsOf(c, {turned(givenReflections(c).times(x, c.flag("transpose") == left))});
  });
}

}  // namespace aotc::lowering::linalg
