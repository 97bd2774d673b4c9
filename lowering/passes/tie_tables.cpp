#include <algorithm>

#include "lowering/indexing.h"
#include "lowering/inlining.h"
#include "lowering/passes/passes.h"
#include "lowering/prims.h"
#include "lowering/quantize/formats.h"
#include "lowering/schedule/scheduler.h"
#include "lowering/schedule/tables.h"

namespace aotc::lowering {
namespace {

/// A matrix that a node arranges in panels, with its values unchanged.
struct Packed {
  Value matrix;
  /// The dimension of it whose positions lie side by side in a panel.
  size_t columns;
};

std::optional<Packed> packedBy(const Graph& graph, const Node& node) {
  if (!node.is<prim::Compute>()) return std::nullopt;
  const ir::Tensor& packed = graph[node.results[0]];
  if (packed.shape.size() != 3 || packed.order != rowMajor(3)) return std::nullopt;
  const std::vector<Expr> loads = findAll(bodyOf(node), Op::Load);
  const Sym& panel = packed.shape[2];
  if (loads.empty() || loads[0]->indices.size() != 2 || !panel.constant() || panel == 0)
    return std::nullopt;

  const Value matrix = loads[0]->source;
  const Shape& shape = graph[matrix].shape;
  const int interleave = byteSize(packed.dtype) / byteSize(graph[matrix].dtype);
  if (interleave == 0 ||
      (interleave == 1 ? packed.dtype != graph[matrix].dtype : packed.dtype != DType::U32)) {
    return std::nullopt;
  }
  const Index i = indexOver(packed.shape);
  for (const size_t columns : {0, 1}) {
    const Sym column = i[0] * panel + i[2];
    const Sym& depth = shape[1 - columns];
    const auto element = [&](const Sym& k) {
      return guarded(less(k, depth), loadOf(graph, matrix, inserted({k}, columns, column)), 0);
    };
    if (packed.shape[0] == ceilDiv(shape[columns], panel) &&
        lessEqual(depth, packed.shape[1] * interleave) == 1 &&
        bodyOf(node) ==
            guarded(less(column, shape[columns]), interleaved(i[1], interleave, element), 0)) {
      return Packed{matrix, columns};
    }
  }
  return std::nullopt;
}

/// Makes the nodes that read the table in each call read `packed`, unless one of them would need
/// the table all the same. False if it changes none.
bool tie(Graph& graph, const std::vector<bool>& constant, const Packed& table, Value packed) {
  const auto isRow = [&](const Expr& x, const Sym& k) { return x->indices[table.columns].uses(k); };
  std::vector<Node*> readers;
  for (Node& node : graph.body.nodes) {
    if ((node.results.size() == 1 && constant[node.results[0].id]) ||
        std::ranges::count(operandsOf(node), table.matrix) == 0) {
      continue;
    }
    if (!onlyLooksUp(node.prim.arguments(), table.matrix, isRow)) return false;
    readers.push_back(&node);
  }

  const DType dtype = graph[table.matrix].dtype;
  const int interleave = byteSize(graph[packed].dtype) / byteSize(dtype);
  const Sym panel = graph[packed].shape[2];
  const Index i = indexOver(graph[table.matrix].shape);
  const Sym& row = i[table.columns];
  const Sym& k = i[1 - table.columns];
  Expr element =
      loadOf(graph, packed, {floorDiv(row, panel), floorDiv(k, interleave), mod(row, panel)});
  if (interleave != 1) element = partOf(element, mod(k, interleave), dtype);
  for (Node* reader : readers)
    inlineInto(graph, *reader, [&](Value x) { return x == table.matrix ? &element : nullptr; });
  return !readers.empty();
}

}  // namespace

void tieTables(Graph& graph) {
  const std::vector<bool> constant = findConstants(graph);
  std::vector<Value> tied;
  for (const Node& node : graph.body.nodes) {
    const std::optional<Packed> table = packedBy(graph, node);
    if (!table || !constant[node.results[0].id]) continue;
    // Codes and halves are tied whatever their size, since the user has asked for a small file.
    const ir::Tensor& matrix = graph[table->matrix];
    const bool isWorthIt =
        byteSize(matrix.dtype) <= 2 || bytesOf(matrix).hint() >= kLeastTableBytes;
    if (isWorthIt && tie(graph, constant, *table, node.results[0])) tied.push_back(node.results[0]);
  }
  hoist(graph, tied);
}

}  // namespace aotc::lowering
