#include <algorithm>

#include "lowering/ops/builder.h"
#include "lowering/passes/passes.h"

namespace aotc::lowering {
namespace {

/// So many neighbouring results share a cache line of each row, and so are one thread's.
constexpr int64_t kResultsPerLine = 16;
constexpr int64_t kFewestRows = 64;

/// Whether it goes down the columns of a tensor, as for the gradient of a bias.
bool reducesColumns(const Expr& whole) {
  const std::vector<Expr> loads = findAll(whole, Op::Load);
  return whole->indices.size() == 1 && std::ranges::any_of(loads, [&](const Expr& x) {
           return x->indices.size() == 2 && x->indices[0] == whole->indices[0] &&
                  x->indices[1].atom() != nullptr && whole.uses(x->indices[1]);
         });
}

/// Reduces pieces of the outermost variable apart, and then combines them.
Tensor partialResults(Builder& builder, const Shape& shape, const Expr& whole, int64_t piece) {
  Shape extents;
  for (const Sym& variable : whole->indices) extents.push_back(extentOf(variable));
  const int64_t inner = std::max<int64_t>(product(without(extents, 0)).hint(), 1);
  const int64_t steps = std::max<int64_t>(piece / inner, 1);
  const Sym length = extents[0];
  // The variables of `shape` keep their ids, with the pieces after them.
  return builder.compute(concat(shape, {ceilDiv(length, steps)}), [&](const Index& i) {
    return reduce(whole->combine, with(extents, 0, steps), [&](const Index& k) {
      const Index original = with(k, 0, i.back() * steps + k[0]);
      ir::Rewrite renaming;
      for (size_t d = 0; d < k.size(); ++d)
        renaming.variables.emplace_back(whole->indices[d], original[d]);
      return guarded(less(original[0], length), rewrite(whole->operands[0], renaming),
                     identityOf(whole->combine, whole.dtype()));
    });
  });
}

}  // namespace

void splitReductions(Graph& graph, const Backend& backend) {
  const Backend::Limits limits = backend.limits();
  Builder builder(graph);
  for (Node& node : graph.body.nodes) {
    if (node.is<prim::Compute>() && bodyOf(node)->op == Op::Reduce) {
      const Expr whole = bodyOf(node);
      const Shape shape = graph[node.results[0]].shape;
      Sym count = 1;
      for (const Sym& variable : whole->indices) count = count * extentOf(variable);
      const int64_t results = product(shape).hint();
      const bool isAcross = reducesColumns(whole);
      const int64_t together = isAcross ? std::clamp<int64_t>(results, 1, kResultsPerLine) : 1;
      if (results < limits.enoughResults * together &&
          count.hint() >= 4 * limits.reductionPiece / together) {
        // Whole rows make up the piece, so that they stay in the cache for all of their columns.
        const int64_t piece = std::max(
            limits.reductionPiece / (isAcross ? std::max<int64_t>(results, 1) : 1), kFewestRows);
        builder.setLocation(node.location);
        const Tensor parts = partialResults(builder, shape, whole, piece);
        node.as<prim::Compute>().body =
            reduce(whole->combine, {parts.size(-1)},
                   [&](const Index& k) { return parts(concat(indexOver(shape), k)); });
      }
    }
    builder.append(std::move(node));
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering
