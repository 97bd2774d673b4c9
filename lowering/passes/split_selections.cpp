#include <algorithm>

#include "lowering/ops/sorting.h"
#include "lowering/passes/passes.h"
#include "lowering/sort_keys.h"

namespace aotc::lowering {
namespace {

/// How many elements a piece has at least, for each that is kept of it.
constexpr int64_t kLeastShrinkage = 64;

/// Selects from each piece of a row, and then from what those gave. Both sorts are stable, so the
/// positions are those that one would give.
Expr selectByPieces(Builder& builder, const prim::Argsort& whole, int64_t piece) {
  const Shape rows = without(whole.extents, whole.extents.size() - 1);
  const Sym length = whole.extents.back();
  const Sym pieces = ceilDiv(length, piece);
  const auto rowOf = [&](const Index& i) { return sliceOf(i, 0, rows.size()); };
  const auto keyAt = [&](const Index& i, const Sym& position) {
    return paddedKey(whole, rowOf(i), position);
  };
  const auto choose = [&](const Shape& extents, const ElementFn& key) {
    const prim::Argsort sort{extents, key(indexOver(extents)), whole.descending, whole.count};
    return builder.emit(sort, DType::I64, with(extents, extents.size() - 1, whole.count));
  };

  const Tensor kept = choose(concat(rows, {pieces, piece}), [&](const Index& i) {
    return keyAt(i, i[rows.size()] * piece + i.back());
  });
  const Tensor positions =
      builder.compute(concat(rows, {pieces * whole.count}), [&](const Index& i) {
        const Index place = unflatten(i.back(), {pieces, whole.count});
        return kept(concat(rowOf(i), place)) + indexValue(place[0] * piece);
      });
  const Tensor keys = builder.compute(positions.shape, [&](const Index& i) {
    return let(positions(i), pieces * piece, [&](const Sym& k) { return keyAt(i, k); });
  });
  const Tensor best = choose(keys.shape, keys);
  const Index index = indexOver(best.shape);
  return elementAt(positions, index, best.rank() - 1, best(index));
}

}  // namespace

void splitSelections(Graph& graph, const Backend& backend) {
  const Backend::Limits limits = backend.limits();
  Builder builder(graph);
  for (Node& node : graph.body.nodes) {
    const auto* sort = node.getIf<prim::Argsort>();
    if (sort != nullptr && !sort->skipped && sort->count.constant() > 0) {
      const int64_t piece = std::max(limits.reductionPiece, kLeastShrinkage * sort->count.hint());
      const int64_t rows = product(without(sort->extents, sort->extents.size() - 1)).hint();
      if (rows < limits.enoughResults && sort->extents.back().hint() >= 4 * piece) {
        builder.setLocation(node.location);
        node.prim = prim::Compute{selectByPieces(builder, *sort, piece)};
      }
    }
    builder.append(std::move(node));
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering
