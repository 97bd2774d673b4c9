// What follows from singular values and eigenvalues, and the matrix exponential.
#include <cmath>

#include "lowering/ops/copies.h"
#include "lowering/ops/elementary.h"
#include "lowering/ops/linalg/eigen.h"
#include "lowering/ops/linalg/householder.h"
#include "lowering/ops/linalg/jacobi.h"
#include "lowering/ops/linalg/stack.h"
#include "lowering/ops/loops.h"
#include "lowering/ops/reductions.h"
#include "lowering/ops/sorting.h"

namespace aotc::lowering::linalg {
namespace {

Tensor elementwiseProduct(const Tensor& a, const Tensor& b) {
  return map({a, b}, [](const Scalars& e) { return e[0] * e[1]; });
}

/// A negative number counts as zero.
Tensor rootsOf(const Tensor& x) {
  return map({x}, [](const Scalars& e) { return sqrt(maximum(e[0], 0)); });
}

/// Of `shape`: the elements of `first` if the condition on sizes holds, and otherwise of `second`.
Tensor chosenBy(const Sym& holds, const Shape& shape, const Tensor& first, const Tensor& second) {
  return first.builder->compute(shape, [&](const Index& i) {
    return holds == 1 ? first(i) : holds == 0 ? second(i) : guarded(holds, first(i), second(i));
  });
}

Sym isTall(const Tensor& stack) { return less(stack.size(2), stack.size(1)); }

/// Transposed if it is tall.
Scaled scaledAndWide(const Tensor& stack) {
  const Shape shape = {stack.size(0), min(stack.size(1), stack.size(2)),
                       max(stack.size(1), stack.size(2))};
  return scaleToOne(chosenBy(isTall(stack), shape, transposed(stack), stack));
}

bool gainsFromGram(const Tensor& wide) {
  constexpr int64_t kLongRow = 1024;
  return gainsFromDividing(wide) || wide.size(2).hint() >= kLongRow;
}

/// Those of A Aᵀ, if they are worth starting from. They leave errors of up to 2⁻²⁶ of the norm.
std::optional<Eigenpairs> gramOf(const Tensor& wide) {
  if (!gainsFromGram(wide)) return std::nullopt;
  return diagonalize(multiply(wide, transposed(wide)));
}

/// For each matrix, [count, 1, 1]: an error that is of no account in a result of `dtype`. In single
/// precision it is also small beside each row and column, which may have units of their own.
Tensor slackOf(const Tensor& wide, const Eigenpairs& gram, DType dtype) {
  const Tensor roots = unsqueeze(rootsOf(gram.values), 2);
  const Tensor norm = overMatrices(roots, Op::Max, roots);
  Tensor least = map({norm}, [&](const Scalars& e) {
    return e[0] * cast(indexValue(wide.size(2)), DType::F64) * 0x1p-54;
  });
  if (dtype == DType::F64) return least;
  const auto shortest = [](const Tensor& rows) {
    const Tensor lengths = lengthsOfRows(rows);
    return overMatrices(lengths, Op::Min, [&](const Index& i) {
      return select(lengths(i) > 0, lengths(i), HUGE_VAL);
    });
  };
  return map({least, norm, shortest(wide), shortest(transposed(wide))}, [](const Scalars& e) {
    return maximum(e[0], minimum(e[1], minimum(e[2], e[3]) * 64) * 0x1p-24);
  });
}

/// 1 if any of the lengths, [count, rows, 1], is at most `ratio` of its matrix's greatest.
Sym anyShorter(const Tensor& lengths, double ratio) {
  const Tensor isShort = map({lengths, overMatrices(lengths, Op::Max, lengths)},
                             [&](const Scalars& e) { return e[0] <= e[1] * ratio; });
  return truthOf(Axes::from(isShort, 0).reduce(Op::Or, isShort));
}

/// A wide stack as `scale` times the transpose of `turns` times `rows`, which are orthogonal.
struct Orthogonalized {
  Tensor scale;
  Tensor rows;
  Tensor turns;
  Tensor lengths;  ///< Of the rows, [count, rows, 1].

  Tensor values() const { return elementwiseProduct(lengths, scale); }
};

Orthogonalized orthogonalize(const Scaled& given, const std::optional<Eigenpairs>& gram,
                             DType dtype, bool keepsTurns) {
  const Tensor& wide = given.matrices;
  const Sym height = wide.size(1);
  const Sym width = wide.size(2);
  const Tensor turns =
      gram ? gram->vectors() : identity(*wide.builder, with(wide.shape, 2, height));
  const Tensor start = gram ? multiply(turns, wide) : wide;
  const Workspace both(keepsTurns ? cat({start, turns}, 2) : start, layoutFor(wide));
  orthogonalizeRows(both, width, gram ? std::optional(slackOf(wide, *gram, dtype)) : std::nullopt);
  const Tensor rows = narrow(both, 2, 0, width);
  return {given.scale, rows, keepsTurns ? narrow(both, 2, width, height) : Tensor(),
          lengthsOfRows(rows)};
}

Orthogonalized orthogonalize(const Tensor& stack, DType dtype) {
  const Scaled given = scaledAndWide(stack);
  return orthogonalize(given, gramOf(given.matrices), dtype, true);
}

/// The singular values of a scaled stack, in no order: [count, rows, 1].
Tensor scaledValues(const Scaled& given, DType dtype) {
  const std::optional<Eigenpairs> gram = gramOf(given.matrices);
  const auto turned = [&] { return orthogonalize(given, gram, dtype, false).lengths; };
  if (!gram || dtype == DType::F64) return turned();
  // Larger ones than this have all the digits of single precision.
  const Workspace roots(unsqueeze(rootsOf(gram->values), 2), Layout::Rows);
  forEach(*roots.builder, anyShorter(roots, 0x1p-13), [&](const Sym&) { roots.set(turned()); });
  return roots;
}

/// [count, rows, 1]: the 1 or -1 that makes the element of greatest magnitude positive. Of several
/// that differ by little more than rounding, the first counts.
Tensor signsOfRows(const Tensor& stack) {
  const Sym width = stack.size(2);
  return store(*stack.builder, with(stack.shape, 2, 1), layoutFor(stack), [&](const Index& i) {
    const auto element = [&](const Index& k) { return stack(with(i, 2, k[0])); };
    const Expr most = reduce(Op::Max, {width}, [&](const Index& k) { return abs(element(k)); });
    // Its position, and then a bit for its sign.
    const Expr first = reduce(Op::Min, {width}, [&](const Index& k) {
      return select(abs(element(k)) >= most * (1 - 0x1p-16),
                    indexValue(k[0] * 2) + cast(element(k) < 0, DType::I64), indexValue(width * 2));
    });
    return cast(1 - (first & 1) * 2, DType::F64);
  });
}

/// The first `count` rows of an orthonormal basis that starts with the rows in this order.
Tensor directionsOf(const Orthogonalized& found, const Tensor& order, const Sym& count,
                    DType dtype) {
  Builder& builder = *order.builder;
  const Sym given = order.size(1);
  const Tensor rows = rowsAt(found.rows, order);
  const Tensor lengths = rowsAt(found.lengths, order);
  const Workspace directions(
      builder, with(rows.shape, 1, count), layoutFor(rows), [&](const Index& i) {
        return guarded(less(i[1], given), rows(i) * (1 / lengths.broadcast(i)), 0);
      });

  // A row that is much shorter than the first is orthogonal only up to errors of that one's size.
  const double leastRatio = !gainsFromGram(rows) ? 0x1p-150 : dtype == DType::F64 ? 1 : 0x1p-10;
  const Sym needsMore = less(given, count);
  const Sym reflects = needsMore == 1 || leastRatio == 1
                           ? 1
                           : either(needsMore, anyShorter(found.lengths, leastRatio));
  forEach(builder, reflects, [&](const Sym&) {
    // This serves even for rows of zeros. The diagonal of R has the rows' signs.
    const Reflections qr = triangularize(transposed(rows));
    const Tensor basis = transposed(qr.columns(count));
    directions.set([&](const Index& i) {
      const Expr length = guarded(less(i[1], given), qr.vectors({i[0], i[1], i[1]}), 0);
      return select(length < 0, -basis(i), basis(i));
    });
  });
  return directions;
}

/// A stack is `left` transposed, times `values` on a diagonal, times `right`.
struct Singular {
  Tensor left;
  Tensor values;
  Tensor right;
};

/// With `isFull`, both sets of vectors are whole bases.
Singular decompose(const Tensor& stack, DType dtype, bool isFull) {
  const Orthogonalized found = orthogonalize(stack, dtype);
  const Tensor values = selectAt(found.values(), 2, 0);
  const Sym count = values.size(1);
  const Tensor order = argsort(values, true);
  const Tensor turns = rowsAt(found.turns, order);
  const Tensor directions = directionsOf(found, order, isFull ? found.rows.size(2) : count, dtype);
  const auto vectors = [&](int dimension, const Tensor& ifTall, const Tensor& otherwise) {
    const Sym size = stack.size(dimension);
    return chosenBy(isTall(stack), {stack.size(0), isFull ? size : count, size}, ifTall, otherwise);
  };
  return {vectors(1, directions, turns), takeLast(values, order), vectors(2, turns, directions)};
}

/// U, S and Vᵀ. Each right vector that has a left one changes sign with it.
Tensors singularVectors(const Call& call, bool isFull) {
  const Singular found = decompose(stackOf(call.self()), call.self().dtype, isFull);
  const Tensor signs = signsOfRows(found.left);
  const Tensor right = call.builder().compute(found.right.shape, [&](const Index& i) {
    return found.right(i) * guarded(less(i[1], found.values.size(1)), signs.broadcast(i), 1);
  });
  return {transposed(elementwiseProduct(found.left, signs)), found.values, right};
}

Tensors svd(const Call& call) {
  const bool isOlder = call.has("some");
  if (call.has("compute_uv") && !call.flag("compute_uv")) {
    const auto unused = [&](size_t n) { return zeros(call.builder(), call.traced(n).shape); };
    return resultsOf(
        call, {unused(0), singularValues(stackOf(call.self()), call.self().dtype), unused(2)});
  }
  Tensors results =
      singularVectors(call, isOlder ? !call.flag("some") : call.flag("full_matrices"));
  if (isOlder) results[2] = transposed(results[2]);
  return resultsOf(call, results);
}

/// Vᵀ diag(values) V, symmetric to the last bit.
Tensor recomposed(const Tensor& vectors, const Tensor& values) {
  const Tensor x = multiply(transposed(vectors), elementwiseProduct(vectors, unsqueeze(values, 2)));
  return map({x, transposed(x)}, [](const Scalars& e) { return e[0] * 0.5 + e[1] * 0.5; });
}

Tensors polar(const Call& call) {
  const Tensor stack = stackOf(call.self());
  call.builder().require(lessEqual(stack.size(2), stack.size(1)),
                         "a matrix of {0} by {1} has fewer rows than columns", stack.size(1),
                         stack.size(2));
  const Singular found = decompose(stack, call.self().dtype, false);
  return resultsOf(
      call, {multiply(transposed(found.left), found.right), recomposed(found.right, found.values)});
}

Tensors eigh(const Call& call) {
  const bool upper = call.text("UPLO") == "U" || call.text("UPLO") == "u";
  const bool wantsVectors =
      call.has("compute_v") ? call.flag("compute_v") : call.node().results.size() == 2;
  const Eigenpairs found = diagonalize(mirrored(squareStackOf(call.self()), upper));
  const Tensor order = argsort(found.values);
  Tensors results = {takeLast(found.values, order)};
  if (wantsVectors) {
    const Tensor vectors = found.vectors();
    results.push_back(transposed(rowsAt(elementwiseProduct(vectors, signsOfRows(vectors)), order)));
  }
  return resultsOf(call, results);
}

Tensors squareRoot(const Call& call) {
  const Eigenpairs found = diagonalize(mirrored(squareStackOf(call.self()), false));
  return resultsOf(call, {recomposed(found.vectors(), rootsOf(found.values))});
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
  const Tensor greatest = overMatrices(values, Op::Max, values);
  const double epsilon = x.dtype == DType::F64 ? 0x1p-52 : 0x1p-23;
  const Expr usual = cast(indexValue(max(x.size(-1), x.size(-2))), DType::F64) * epsilon;
  const bool hasRatio = call.has("rtol") || call.has("rcond") || call.has("tol");
  return map({given("atol", "tol"), given("rtol", "rcond"), greatest}, [&](const Scalars& e) {
    return maximum(e[0], (hasRatio ? e[1] : select(e[0] > 0, 0, usual)) * e[2]);
  });
}

Tensors matrixRank(const Call& call) {
  const Tensor values = unsqueeze(singularValues(operandOf(call), call.self().dtype), 2);
  const Tensor counts =
      map({values, cutoff(call, values)}, [](const Scalars& e) { return e[0] > e[1]; });
  return resultsOf(call, {sumOver(counts, Axes::from(counts, 1), DType::I64)});
}

Tensors pseudoInverse(const Call& call) {
  const Tensor stack = operandOf(call);
  const Orthogonalized found = orthogonalize(stack, call.self().dtype);
  const Tensor values = found.values();
  const Tensor weighted =
      map({found.rows, found.lengths, values, cutoff(call, values)},
          [](const Scalars& e) { return select(e[2] > e[3], e[0] / e[1] / e[2], 0); });
  const Tensor x = multiply(transposed(found.turns), weighted);
  return resultsOf(call, {chosenBy(isTall(stack), transposed(stack).shape, x, transposed(x))});
}

/// Taylor's series of the matrix halved until it is small, and then squared as many times. The
/// series is one in the fourth power, whose coefficients are sums of lower ones.
Tensors exponential(const Call& call) {
  constexpr int kPowers = 4;
  Builder& builder = call.builder();
  const Tensor stack = squareStackOf(call.self());
  const Tensor sums =
      Axes(stack, {2}).reduce(Op::Add, [&](const Index& i) { return abs(stack(i)); });
  const Tensor halvings = map({overMatrices(sums, Op::Max, sums)}, [&](const Scalars& e) {
    return cast(maximum(math::frexp(e[0]).exponent + 1, 0), DType::I64);
  });
  const Tensor factors = builder.stored(halvings.shape, rowMajor(3), [&](const Index& i) {
    return math::ldexp(constant(DType::F64, 1), -cast(halvings(i), DType::F64));
  });
  const Workspace small(elementwiseProduct(stack, factors), layoutFor(stack));
  Tensors powers = {identity(builder, stack.shape), small};
  while (powers.size() <= kPowers) powers.push_back(multiply(powers.back(), small));
  const auto terms = [&](int first, const Tensor& higher) {
    return small.temporary(without(stack.shape, 0), [&](const Index& i) {
      Expr sum = higher(i);
      for (int k = kPowers - 1; k >= 0; --k) sum = sum * (1.0 / (first + k + 1)) + powers[k](i);
      return sum;
    });
  };
  Tensor series = terms((kPowers - 1) * kPowers, powers.back());
  for (int first = (kPowers - 2) * kPowers; first >= 0; first -= kPowers)
    series = terms(first, multiply(series, powers.back()));

  const Workspace total(series, small.layout());
  forEach(builder, measureGreatest(halvings), [&](const Sym& k) {
    const Tensor square = multiply(total, total);
    total.set([&](const Index& i) {
      return select(indexValue(k) < halvings.broadcast(i), square(i), total(i));
    });
  });
  return resultsOf(call, {total});
}

}  // namespace

Tensor singularValues(const Tensor& stack, DType dtype) {
  const Scaled given = scaledAndWide(stack);
  const Tensor values = selectAt(elementwiseProduct(scaledValues(given, dtype), given.scale), 2, 0);
  return takeLast(values, argsort(values, true));
}

void addSpectralOperators(OperatorTable& ops) {
  ops.add(
      {"svd (self, some=True, compute_uv=True)", "linalg_svd (A, full_matrices=True, driver=None)",
       "_linalg_svd (A, full_matrices=False, compute_uv=True, driver=None)"},
      svd);
  ops.add("linalg_svdvals (A, driver=None)", [](const Call& c) {
    return resultsOf(c, {singularValues(stackOf(c.self()), c.self().dtype)});
  });
  ops.add("linalg_polar (A)", polar);
  ops.add({"linalg_eigh linalg_eigvalsh (self, UPLO='L')",
           "_linalg_eigh (A, UPLO='L', compute_v=True)"},
          eigh);
  ops.add("linalg_matrix_sqrth (self)", squareRoot);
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
