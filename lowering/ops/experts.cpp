// Grouped products, in which each run of rows meets its own matrix, as in a mixture of experts.
#include "lowering/ops/elementwise.h"
#include "lowering/ops/matmul.h"
#include "lowering/ops/views.h"

namespace aotc::lowering {
namespace {

/// Each run's product is compiled apart, since its length is a size of its own.
constexpr int64_t kMostSeparateProducts = 16;

Tensor runByRun(const Tensor& x, const Tensor& matrices, const Tensor& ends, int64_t count) {
  Builder& builder = *x.builder;
  const Tensor result = builder.compute({x.size(0), matrices.size(2)},
                                        [&](const Index&) { return constant(x.dtype, 0); });
  Sym start;
  for (int64_t n = 0; n < count; ++n) {
    const Tensor rows = builder.compute(
        {}, [&](const Index&) { return n == 0 ? ends({0}) : ends({n}) - ends({n - 1}); });
    const Sym length = builder.measure(rows, (x.size(0).hint() / count) + 1);
    builder.write(narrow(result, 0, start, length),
                  matmul(narrow(x, 0, start, length), selectAt(matrices, 0, n)));
    start = start + length;
  }
  return result;
}

/// One kernel, in which each row looks its matrix up.
Tensor rowByRow(const Tensor& x, const Tensor& matrices, const Tensor& ends) {
  Builder& builder = *x.builder;
  const Sym count = matrices.size(0);
  const Tensor groups = builder.compute({x.size(0)}, [&](const Index& i) {
    return reduce(Op::Add, {count},
                  [&](const Index& k) { return cast(ends(k) <= indexValue(i[0]), DType::I64); });
  });
  return builder.compute({x.size(0), matrices.size(2)}, [&](const Index& i) {
    const Expr group = groups({i[0]});
    const Expr sum = let(minimum(group, indexValue(count - 1)), count, [&](const Sym& own) {
      return reduce(Op::Add, {x.size(1)}, [&](const Index& k) {
        return widen(x({i[0], k[0]})) * widen(matrices({own, k[0], i[1]}));
      });
    });
    return cast(select(group < indexValue(count), sum, 0), x.dtype);
  });
}

/// Rows after the last run give zeros.
Tensor groupedProduct(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.self();
  const Tensor matrices = call.tensor(call.parameters()[1].name);
  if (matrices.rank() != 3 || call.has("offs") != (x.rank() == 2) || call.has("bias")) {
    throw Unsupported("it needs a stack of matrices on the right, and no bias");
  }
  if (x.rank() == 3) return convert(matmul(x, matrices), call.traced().dtype);
  const Tensor offsets = call.tensor("offs");
  const Sym count = matrices.size(0);
  builder.require(both(equal(offsets.size(0), count), less(0, count)),
                  "there are {0} offsets for {1} matrices", offsets.size(0), count);
  builder.require(equal(x.size(1), matrices.size(1)), "cannot multiply {0} columns by {1} rows",
                  x.size(1), matrices.size(1));
  const Tensor ends = builder.stored({count}, {0}, [&](const Index& i) {
    const auto at = [&](const Sym& n) { return cast(offsets({n}), DType::I64); };
    const Expr start = guarded(less(0, i[0]), at(i[0] - 1), 0);
    return builder.check((start <= at(i[0])) & (at(i[0]) <= indexValue(x.size(0))), at(i[0]),
                         "the offsets of groups must ascend, and lie within the rows");
  });
  const bool isFew = count.constant() && count.hint() <= kMostSeparateProducts;
  return convert(isFew ? runByRun(x, matrices, ends, count.hint()) : rowByRow(x, matrices, ends),
                 call.traced().dtype);
}

}  // namespace

void addExpertOperators(OperatorTable& ops) {
  ops.add({"_grouped_mm (self, mat2, offs=None, bias=None, out_dtype=None)",
           "transformers::grouped_mm_fallback (input, weight, offs)"},
          groupedProduct);
}

}  // namespace aotc::lowering
