#include "lowering/schedule/tables.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/scalar.h"
#include "lowering/indexing.h"
#include "lowering/inlining.h"
#include "lowering/prims.h"
#include "lowering/schedule/scheduler.h"

namespace aotc::lowering {
namespace {

constexpr int64_t kLeastTableBytes = int64_t{1} << 20;
constexpr int64_t kShortestRowBytes = int64_t{1} << 10;
constexpr int64_t kLongestRowBytes = int64_t{64} << 10;

/// Whether each load of `table` selects a row by a position that is known only at run time.
using SelectsRow = std::function<bool(const Expr& load, const Sym& position)>;

bool onlyLooksUp(const Node& node, Value table, const SelectsRow& selectsRow) {
  bool holds = true;
  forEachLeaf(node, [&](const Arg& arg) {
    if (const Value* whole = arg.getIf<Value>()) holds = holds && *whole != table;
    const Expr* expr = arg.getIf<Expr>();
    if (expr == nullptr) return;
    const std::vector<Expr> lets = findAll(*expr, Op::Let);
    for (const Expr& load : findAll(*expr, Op::Load)) {
      const auto selects = [&](const Expr& let) { return selectsRow(load, let->indices[0]); };
      holds = holds && (load->source != table || std::ranges::any_of(lets, selects));
    }
  });
  return holds;
}

/// The matrix whose rows the node arranges in panels, with their values unchanged.
std::optional<Value> packedBy(const Graph& graph, const Node& node) {
  if (node.op != prim::kCompute) return std::nullopt;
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
    if (!onlyLooksUp(nodes[n], table, isRow)) return;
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

bool hasMiddlingRows(const Expr& load, const Sym& position) {
  const std::optional<Sym> stride = strideOf(load->indices[0], position);
  if (!stride || !stride->constant()) return false;
  const int64_t bytes = stride->hint() * byteSize(load.dtype());
  return bytes >= kShortestRowBytes && bytes <= kLongestRowBytes;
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

std::vector<Buffer> findTables(const std::vector<const Schedule*>& schedules) {
  std::map<int64_t, Buffer> lookedUp;
  std::set<int64_t> readOtherwise;
  for (const Schedule* schedule : schedules) {
    const auto note = [&](int number, const auto& isLookUp) {
      const Buffer& buffer = schedule->buffers[number];
      if (buffer.kind != Buffer::Kind::Weights || buffer.bytes.hint() < kLeastTableBytes) return;
      if (isLookUp()) {
        lookedUp.emplace(buffer.offset.hint(), buffer);
      } else {
        readOtherwise.insert(buffer.offset.hint());
      }
    };
    for (const Step& step : schedule->steps) {
      if (const auto* call = std::get_if<ForeignCall>(&step.action)) {
        for (const Binding& operand : call->operands) note(operand.buffer, [] { return false; });
      }
      const auto* launch = std::get_if<Launch>(&step.action);
      if (launch == nullptr) continue;
      const Kernel& kernel = schedule->kernels[launch->kernel];
      for (int i = 0; i < std::ssize(launch->operands); ++i) {
        note(launch->operands[i],
             [&] { return onlyLooksUp(describe(kernel), Value{i}, hasMiddlingRows); });
      }
    }
  }
  std::vector<Buffer> tables;
  for (const auto& [offset, buffer] : lookedUp) {
    if (!readOtherwise.contains(offset)) tables.push_back(buffer);
  }
  return tables;
}

}  // namespace aotc::lowering
