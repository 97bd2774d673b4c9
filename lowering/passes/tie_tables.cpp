#include <algorithm>

#include "lowering/indexing.h"
#include "lowering/inlining.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"
#include "lowering/schedule/scheduler.h"
#include "lowering/schedule/tables.h"

namespace aotc::lowering {
namespace {

/// The matrix whose rows the node arranges in panels, with their values unchanged.
std::optional<Value> packedBy(const Graph& graph, const Node& node) {
  if (!node.is<prim::Compute>()) return std::nullopt;
  const ir::Tensor& packed = graph[node.results[0]];
  if (packed.shape.size() != 3 || packed.order != rowMajor(3)) return std::nullopt;
  const std::vector<Expr> loads = findAll(bodyOf(node), Op::Load);
  if (loads.size() != 1 || loads[0]->indices.size() != 2) return std::nullopt;

  const Value matrix = loads[0]->source;
  const Shape& shape = graph[matrix].shape;
  const Sym& panel = packed.shape[2];
  if (!panel.constant() || panel == 0 || packed.shape[1] != shape[1] ||
      packed.shape[0] != ceilDiv(shape[0], panel)) {
    return std::nullopt;
  }
  const Index i = indexOver(packed.shape);
  const Sym row = i[0] * panel + i[2];
  if (bodyOf(node) != guarded(less(row, shape[0]), loadOf(graph, matrix, {row, i[1]}), 0))
    return std::nullopt;
  return matrix;
}

/// Makes the readers of `table` read the result of the node at `packer`, unless one of them would
/// need the table all the same.
void tie(Graph& graph, Value table, size_t packer) {
  std::vector<Node>& nodes = graph.body.nodes;
  const auto isRow = [](const Expr& load, const Sym& k) { return load->indices[0].uses(k); };
  std::vector<size_t> readers;
  for (size_t n = 0; n < nodes.size(); ++n) {
    if (n == packer || std::ranges::count(operandsOf(nodes[n]), table) == 0) continue;
    if (!onlyLooksUp(nodes[n].prim.arguments(), table, isRow)) return;
    readers.push_back(n);
  }
  if (readers.empty()) return;

  const Value packed = nodes[packer].results[0];
  const Sym panel = graph[packed].shape[2];
  const Index i = indexOver(graph[table].shape);
  const Expr element = loadOf(graph, packed, {floorDiv(i[0], panel), i[1], mod(i[0], panel)});
  for (const size_t n : readers)
    inlineInto(graph, nodes[n], [&](Value value) { return value == table ? &element : nullptr; });
  const auto moved = nodes.begin() + static_cast<ptrdiff_t>(packer);
  std::rotate(nodes.begin(), moved, moved + 1);
}

}  // namespace

void tieTables(Graph& graph) {
  const std::vector<bool> constant = findConstants(graph);
  for (size_t n = 0; n < graph.body.nodes.size(); ++n) {
    const std::optional<Value> table = packedBy(graph, graph.body.nodes[n]);
    if (table && constant[table->id] && bytesOf(graph[*table]).hint() >= kLeastTableBytes &&
        std::ranges::count(graph.body.parameters, *table) != 0) {
      tie(graph, *table, n);
    }
  }
}

}  // namespace aotc::lowering
