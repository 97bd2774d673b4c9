// Core ATen has no way to write one row. It says `where(arange(n) == row, new, old)`.
#include "lowering/indexing.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"

namespace aotc::lowering {
namespace {

/// The scatter that does what the node does, if it keeps all of a tensor but one slice.
std::optional<prim::Scatter> asScatter(const Graph& graph, const Node& node) {
  if (!node.is<prim::Compute>() || bodyOf(node)->op != Op::Select) return std::nullopt;
  const Expr& chosen = bodyOf(node)->operands[0];
  const Expr& kept = bodyOf(node)->operands[2];
  const Shape& shape = graph[node.results[0]].shape;
  const Index index = indexOver(shape);
  if (chosen->op != Op::Index || chosen->freeVariables.size() != 1 || kept->op != Op::Load ||
      kept->indices != index || graph[kept->source].shape != shape) {
    return std::nullopt;
  }
  const ir::Atom* test = chosen->indices[0].atom();
  if (test == nullptr || test->kind != ir::AtomKind::IsZero) return std::nullopt;
  const Sym& variable = chosen->freeVariables[0];
  const std::optional<Sym> sign = strideOf(test->operands[0], variable);
  if (sign != 1 && sign != -1) return std::nullopt;

  const Sym row = variable - *sign * test->operands[0];
  const auto d = static_cast<size_t>(variable.atom()->id);
  const Shape domain = with(shape, d, both(lessEqual(0, row), less(row, shape[d])));
  const Index place = with(indexOver(domain), d, row);
  return prim::Scatter{.base = kept->source,
                       .extents = domain,
                       .target = at(kept, shape, place),
                       .value = at(bodyOf(node)->operands[1], shape, place),
                       .distinct = true};
}

}  // namespace

void recoverWrites(Graph& graph) {
  // Anywhere else the choice is better left as it is, since it can be fused.
  std::vector<bool> isUpdated(graph.tensors.size());
  for (const ir::Update& update : graph.updates) isUpdated[update.input.id] = true;
  for (Node& node : graph.body.nodes) {
    const std::optional<prim::Scatter> recovered = asScatter(graph, node);
    if (recovered && isUpdated[recovered->base.id]) node.prim = *recovered;
    if (const auto* scatter = node.getIf<prim::Scatter>())
      isUpdated[node.results[0].id] = isUpdated[scatter->base.id];
  }
}

}  // namespace aotc::lowering
