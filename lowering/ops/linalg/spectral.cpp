// What follows from singular values, by Jacobi's one-sided method, and the matrix exponential.
// Singular vectors and eigenvectors are left out, since their signs would not be eager's.
#include "lowering/ops/copies.h"
#include "lowering/ops/elementary.h"
#include "lowering/ops/linalg/stack.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/matmul.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/sorting.h"

namespace aotc::lowering::linalg {
namespace {

/// For each matrix, [count, 1, 1]: its greatest magnitude, and at least a tiny positive number.
Tensor scaleOf(const Tensor& stack) {
  const Tensor most =
      Axes::from(stack, 1).reduce(Op::Max, [&](const Index& i) { return abs(stack(i)); });
  return map({most}, [](const Scalars& e) { return maximum(e[0], 0x1p-1000); });
}

/// Turns pairs of rows until their first `width` elements are orthogonal. Each round pairs the rows
/// as a tournament does its players; of an odd number, one rests.
void orthogonalizeRows(const Tensor& rows, const Sym& width) {
  constexpr int kMostSweeps = 60;
  Builder& builder = *rows.builder;
  const Sym count = rows.size(1);
  const Sym rounds = floorDiv(count + 1, 2) * 2 - 1;
  const Tensor moved = builder.compute({}, [](const Index&) { return ir::condition(1); });
  const auto round = [&](const Sym& r) {
    const auto partner = [&](const Sym& row) {
      const Sym resting = choose(less(rounds, count), rounds, row);
      return choose(equal(row, rounds), r,
                    choose(equal(row, r), resting, mod(r * 2 - row, rounds)));
    };
    const Tensor tangents = builder.compute(without(rows.shape, 2), [&](const Index& i) {
      const Sym other = partner(i[1]);
      const auto dot = [&](const Sym& a, const Sym& b) {
        return reduce(Op::Add, {width}, [&](const Index& k) {
          return rows({i[0], a, k[0]}) * rows({i[0], b, k[0]});
        });
      };
      const Sym first = min(i[1], other);
      const Sym second = max(i[1], other);
      const Expr overlap = dot(first, second);
      const Expr ratio = (dot(second, second) - dot(first, first)) / (overlap * 2);
      const Expr tangent = copySign(1 / (abs(ratio) + sqrt(ratio * ratio + 1)), ratio);
      // The elements are scaled to about 1, so the second bound is far below their rounding.
      const Expr bound = maximum(sqrt(dot(first, first) * dot(second, second)) * 0x1p-50, 0x1p-400);
      const Expr turns = (abs(overlap) > bound) & condition(less(first, second));
      return select(turns, select(condition(less(i[1], other)), tangent, -tangent), 0);
    });
    update(rows, [&](const Index& i) {
      const Expr t = tangents({i[0], i[1]});
      return (rows(i) - t * rows(with(i, 1, partner(i[1])))) / sqrt(t * t + 1);
    });
    update(moved, [&](const Index&) {
      return moved({}) |
             reduce(Op::Or, tangents.shape, [&](const Index& k) { return ne(tangents(k), 0); });
    });
  };
  repeatWhile(
      builder, [&](const Sym& sweep) { return both(truthOf(moved), less(sweep, kMostSweeps)); },
      [&](const Sym&) {
        update(moved, [](const Index&) { return ir::condition(0); });
        forEach(builder, rounds, round);
      });
}

/// A stack as `scale` times the transpose of `turns` times `rows`, which are orthogonal.
struct Orthogonalized {
  Tensor scale;
  Tensor rows;
  Tensor turns;
  Tensor lengths;  ///< Of the rows, [count, rows, 1].
};

Orthogonalized orthogonalize(const Tensor& stack, bool keepsTurns) {
  Builder& builder = *stack.builder;
  const Sym width = stack.size(2);
  const Sym turned = keepsTurns ? stack.size(1) : 0;
  const Tensor scale = scaleOf(stack);
  const Tensor scaled = map({stack, scale}, [&](const Scalars& e) {
    return builder.check(math::isFinite(e[0]), e[0] / e[1], "a matrix holds NaN or an infinity");
  });
  const Tensor both = cat({scaled, identity(builder, with(stack.shape, 2, turned))}, 2);
  if (stack.numel() != 0) orthogonalizeRows(both, width);
  const Tensor rows = narrow(both, 2, 0, width);
  const Tensor squares =
      Axes(rows, {2}).reduce(Op::Add, [&](const Index& i) { return rows(i) * rows(i); });
  return {scale, rows, narrow(both, 2, width, turned),
          map({squares}, [](const Scalars& e) { return sqrt(e[0]); })};
}

/// Fewer rows take fewer rounds. Either way is right at any size.
bool isTall(const Tensor& stack) { return stack.size(1).hint() > stack.size(2).hint(); }

/// The symmetric matrices that one triangle stands for.
Tensor mirrored(const Tensor& stack, bool upper) {
  return stack.builder->compute(stack.shape, [&](const Index& i) {
    const Expr isGiven = condition(upper ? lessEqual(i[1], i[2]) : lessEqual(i[2], i[1]));
    return select(isGiven, stack(i), stack({i[0], i[2], i[1]}));
  });
}

/// Adding enough of the identity makes the eigenvalues positive, and so the singular values.
Tensor eigenvalues(const Tensor& stack) {
  const Tensor shift = map({scaleOf(stack)}, [&](const Scalars& e) {
    return e[0] * cast(indexValue(stack.size(1)), DType::F64);
  });
  const Tensor values = singularValues(map({stack, identity(*stack.builder, stack.shape), shift},
                                           [](const Scalars& e) { return e[0] + e[1] * e[2]; }));
  return stack.builder->compute(values.shape, [&](const Index& i) {
    return values({i[0], values.size(1) - 1 - i[1]}) - shift({i[0], 0, 0});
  });
}

Tensor operandOf(const Call& call) {
  return call.flag("hermitian") ? mirrored(squareStackOf(call.self()), false)
                                : stackOf(call.self());
}

/// For each matrix, [count, 1, 1]: the size up to which a singular value counts as zero.
Tensor cutoff(const Call& call, const Tensor& values) {
  const Tensor x = call.self();
  const Shape batch = batchOf({x});
  const auto given = [&](std::string_view name, std::string_view older) {
    if (!call.has(name) && !call.has(older)) return call.builder().number(constant(DType::F64, 0));
    const Tensor all =
        expand(convert(call.tensor(call.has(name) ? name : older), DType::F64), batch);
    return reshape(all, {product(batch), 1, 1});
  };
  const Tensor greatest =
      Axes::from(values, 1).reduce(Op::Max, [&](const Index& i) { return values(i); });
  const double epsilon = x.dtype == DType::F64 ? 0x1p-52 : 0x1p-23;
  const Expr usual = cast(indexValue(max(x.size(-1), x.size(-2))), DType::F64) * epsilon;
  const bool hasRatio = call.has("rtol") || call.has("rcond") || call.has("tol");
  return map({given("atol", "tol"), given("rtol", "rcond"), greatest}, [&](const Scalars& e) {
    return maximum(e[0], (hasRatio ? e[1] : select(e[0] > 0, 0, usual)) * e[2]);
  });
}

Tensors matrixRank(const Call& call) {
  const Tensor values = unsqueeze(singularValues(operandOf(call)), 2);
  const Tensor counts =
      map({values, cutoff(call, values)}, [](const Scalars& e) { return e[0] > e[1]; });
  return resultsOf(call, {sumOver(counts, Axes::from(counts, 1), DType::I64)});
}

Tensors pseudoInverse(const Call& call) {
  const Tensor stack = operandOf(call);
  const auto turned = [&](const Tensor& x) { return isTall(stack) ? transposed(x) : x; };
  const Orthogonalized found = orthogonalize(turned(stack), true);
  const Tensor values =
      map({found.lengths, found.scale}, [](const Scalars& e) { return e[0] * e[1]; });
  const Tensor weighted =
      map({found.rows, found.lengths, values, cutoff(call, values)},
          [](const Scalars& e) { return select(e[2] > e[3], e[0] / e[1] / e[2], 0); });
  return resultsOf(call, {turned(matmul(transposed(weighted), found.turns))});
}

/// Taylor's series of the matrix halved until it is small, and then squared as many times.
Tensors exponential(const Call& call) {
  constexpr int kTerms = 16;
  Builder& builder = call.builder();
  const Tensor stack = squareStackOf(call.self());
  const Tensor halvings = map({scaleOf(stack)}, [&](const Scalars& e) {
    const Expr bound = e[0] * cast(indexValue(stack.size(1)), DType::F64);
    return cast(maximum(math::frexp(bound).exponent + 1, 0), DType::I64);
  });
  const Tensor small = map({stack, halvings}, [](const Scalars& e) {
    return math::ldexp(e[0], -cast(e[1], DType::F64));
  });
  const Tensor one = identity(builder, stack.shape);
  const Tensor total = clone(one);
  forEach(builder, kTerms, [&](const Sym& k) {
    const Tensor next = matmul(small, total);
    update(total, [&](const Index& i) {
      return one(i) + next(i) / cast(indexValue(kTerms - k), DType::F64);
    });
  });
  const Tensor most =
      Axes::from(halvings, 0).reduce(Op::Max, [&](const Index& i) { return halvings(i); });
  forEach(builder, measureGreatest(halvings), [&](const Sym& k) {
    const Tensor square = matmul(total, total);
    update(total, [&](const Index& i) {
      return select(indexValue(k) < halvings.broadcast(i), square(i), total(i));
    });
  });
  return resultsOf(call, {total});
}

}  // namespace

Tensor singularValues(const Tensor& stack) {
  const Orthogonalized found = orthogonalize(isTall(stack) ? transposed(stack) : stack, false);
  const Tensor values = selectAt(
      map({found.lengths, found.scale}, [](const Scalars& e) { return e[0] * e[1]; }), 2, 0);
  return narrow(takeLast(values, argsort(values, true)), 1, 0, min(stack.size(1), stack.size(2)));
}

void addSpectralOperators(OperatorTable& ops) {
  ops.add("linalg_svdvals (A, driver=None)",
          [](const Call& c) { return resultsOf(c, {singularValues(stackOf(c.self()))}); });
  ops.add("linalg_eigvalsh (self, UPLO='L')", [](const Call& c) {
    const bool upper = c.text("UPLO") == "U" || c.text("UPLO") == "u";
    return resultsOf(c, {eigenvalues(mirrored(squareStackOf(c.self()), upper))});
  });
  ops.add({"linalg_matrix_rank (self, tol, hermitian=False)",
           "linalg_matrix_rank.tol_tensor (input, tol, hermitian=False)",
           "linalg_matrix_rank.atol_rtol_float (self, atol=None, rtol=None, hermitian=False)",
           "linalg_matrix_rank.atol_rtol_tensor (input, atol=None, rtol=None, hermitian=False)"},
          matrixRank);
  ops.add({"pinverse (self, rcond=1e-15)",
           "linalg_pinv linalg_pinv.rcond_tensor (self, rcond, hermitian=False)",
           "linalg_pinv.atol_rtol_float linalg_pinv.atol_rtol_tensor "
           "(self, atol=None, rtol=None, hermitian=False)"},
          pseudoInverse);
  ops.add("matrix_exp linalg_matrix_exp (self)", exponential);
}

}  // namespace aotc::lowering::linalg
