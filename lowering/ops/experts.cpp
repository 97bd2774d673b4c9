// Grouped products, in which each run of rows meets its own matrix, as in a mixture of experts.
#include "lowering/grouped/groups.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/matmul.h"

namespace aotc::lowering {
namespace {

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
  const Tensor groups = builder.stored({x.size(0)}, {0}, [&](const Index& i) {
    return reduce(Op::Add, {count},
                  [&](const Index& k) { return cast(ends(k) <= indexValue(i[0]), DType::I64); });
  });
  return convert(grouped::multiply(x, matrices, groups), call.traced().dtype);
}

}  // namespace

void addExpertOperators(OperatorTable& ops) {
  ops.add({"_grouped_mm (self, mat2, offs=None, bias=None, out_dtype=None)",
           "transformers::grouped_mm_fallback (input, weight, offs)"},
          groupedProduct);
}

}  // namespace aotc::lowering
