#include "lowering/grouped/groups.h"

#include <algorithm>

#include "lowering/ops/matmul.h"

namespace aotc::lowering::grouped {
namespace {

/// The element of the loop that picks from `wide`, whose result has this shape.
Expr picked(const Graph& graph, Value wide, const Groups& groups, const Shape& shape) {
  const Index i = indexOver(shape);
  return groups.lookUp(
      [&](const Sym& group) { return loadOf(graph, wide, {i[0], group * shape[1] + i[1]}); });
}

/// Whether each of the loop's elements reads `tensor` only at its own index.
bool readsInPlace(const Graph& graph, const Node& loop, Value tensor) {
  const Shape& shape = graph[tensor].shape;
  return graph[loop.results[0]].shape == shape &&
         std::ranges::all_of(findAll(bodyOf(loop), Op::Load), [&](const Expr& x) {
           return x->source != tensor || x->indices == indexOver(shape);
         });
}

}  // namespace

Expr Groups::lookUp(const std::function<Expr(const Sym&)>& body) const {
  const Expr found = let(ofRow, count, body);
  return apply(Op::If, {hasGroup(), found, constant(found.dtype(), 0)});
}

Tensor multiply(const Tensor& rows, const Tensor& matrices, const Tensor& groups,
                prim::Product::Rounding rounding) {
  Builder& builder = *rows.builder;
  const Sym count = matrices.size(0);
  const Shape shape = {rows.size(0), matrices.size(2)};
  const Tensor wide = builder.compute({matrices.size(1), count * shape[1]}, [&](const Index& i) {
    const Index column = unflatten(i[1], {count, shape[1]});
    return matrices({column[0], i[0], column[1]});
  });
  const Tensor sums = multiplyRows(rows, wide, rounding);
  return builder.compute(shape, [&](const Index& i) {
    const Groups own{groups({i[0]}), count};
    return count == 1 ? select(own.hasGroup(), sums(i), 0)
                      : picked(builder.graph(), sums.value, own, shape);
  });
}

std::optional<Groups> groupsPickedBy(const Graph& graph, const Node& node) {
  std::optional<Groups> groups =
      node.is<prim::Compute>() ? groupsLookedUpBy(bodyOf(node)) : std::nullopt;
  if (!groups) return std::nullopt;
  const Shape& shape = graph[node.results[0]].shape;
  const Expr element = inGroup(bodyOf(node), 0);
  const bool picks = shape.size() == 2 && element->op == Op::Load &&
                     !groups->ofRow.uses(indexOver(shape)[1]) &&
                     graph[element->source].shape == Shape{shape[0], groups->count * shape[1]} &&
                     bodyOf(node) == picked(graph, element->source, *groups, shape);
  return picks ? groups : std::nullopt;
}

std::optional<Groups> groupsOf(const Dataflow& flow, Value wide) {
  const Graph& graph = flow.graph();
  if (graph[wide].shape.size() != 2 || flow.isConstant(wide)) return std::nullopt;
  while (true) {
    const Node* reader = flow.soleReaderOf(wide);
    if (reader == nullptr || !reader->is<prim::Compute>()) return std::nullopt;
    if (std::optional<Groups> groups = groupsPickedBy(graph, *reader))
      return inGroup(bodyOf(*reader), 0)->source == wide ? groups : std::nullopt;
    if (!readsInPlace(graph, *reader, wide)) return std::nullopt;
    wide = reader->results[0];
  }
}

std::optional<Groups> groupsLookedUpBy(const Expr& element) {
  if (element->op != Op::If || element->operands[1]->op != Op::Let) return std::nullopt;
  const Expr& found = element->operands[1];
  const Groups groups{found->operands[0], extentOf(found->indices[0])};
  const bool isAlike = element->operands[0] == groups.hasGroup() &&
                       element->operands[2] == constant(element.dtype(), 0);
  return isAlike ? std::optional(groups) : std::nullopt;
}

Expr inGroup(const Expr& element, const Sym& group) {
  const Expr& found = element->operands.at(1);
  return rewrite(found->operands.at(1), {.variables = {{found->indices.at(0), group}}});
}

}  // namespace aotc::lowering::grouped
