#include "lowering/cpu/vector.h"

#include "lowering/epilogue.h"

namespace aotc::lowering {
namespace {

/// The processor prefetches about so many streams.
constexpr int64_t kRowsAtOnce = 16;

/// A matrix that has no layout yet is likely to be row-major.
bool liesAlongDepth(const Matmul& m, const Dataflow& flow) {
  const Graph& graph = flow.graph();
  const Expr& own = m.product.rhs.element;
  const Expr source =
      withoutWidening(at(flow.throughViews(own->source), graph[own->source].shape, own->indices));
  if (source->op != Op::Load) return true;
  const ir::Tensor& matrix = graph[source->source];
  const Sym offset = matrix.traced || !matrix.order.empty()
                         ? offsetOf(graph, source)
                         : flatten(source->indices, matrix.shape);
  const Index index = indexOver(m.product.extents);
  return averageStep(offset, index.back()) < averageStep(offset, index[m.product.columns]);
}

}  // namespace

ElementFn multiplyVector(const Matmul& m, const Dataflow& flow) {
  if (m.depth.hint() <= 2 * kRowsAtOnce || liesAlongDepth(m, flow)) return m.direct();
  const auto batchOf = [&m](const Index& i) { return sliceOf(i, 0, m.batch.size()); };
  const Expr term = m.product.lhs.element * m.product.rhs.element;
  const Shape shape = concat(m.batch, {ceilDiv(m.depth, kRowsAtOnce), m.columns});
  const Tensor parts = m.lhs.builder->stored(shape, rowMajor(shape.size()), [&](const Index& i) {
    return reduce(Op::Add, {kRowsAtOnce}, [&](const Index& k) {
      const Sym row = i[m.batch.size()] * kRowsAtOnce + k[0];
      const Index place = concat(concat(batchOf(i), Index(m.rows.size())), {i.back(), row});
      return guarded(less(row, m.depth), at(term, m.product.extents, place), 0);
    });
  });
  return [=](const Index& i) {
    return reduce(Op::Add, {parts.size(-2)},
                  [&](const Index& k) { return parts(concat(batchOf(i), {k[0], i.back()})); });
  };
}

}  // namespace aotc::lowering
