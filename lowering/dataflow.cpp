#include "lowering/dataflow.h"

#include <algorithm>

#include "lowering/prims.h"

namespace aotc::lowering {

Dataflow::Dataflow(const Graph& graph)
    : graph_(graph),
      constant_(findConstants(graph)),
      producers_(graph.tensors.size()),
      soleReaders_(graph.tensors.size()) {
  std::vector<bool> isRead(graph.tensors.size());
  for (const Node& node : graph.body.nodes) {
    for (const Value result : node.results) producers_[result.id] = &node;
    for (const Value operand : operandsOf(node)) {
      soleReaders_[operand.id] = isRead[operand.id] ? nullptr : &node;
      isRead[operand.id] = true;
    }
  }
  for (const Value result : graph.body.results) soleReaders_[result.id] = nullptr;
  for (const ir::Update& update : graph.updates) soleReaders_[update.contents.id] = nullptr;
}

bool Dataflow::isConstant(const Expr& expr) const {
  return std::ranges::all_of(findAll(expr, Op::Load),
                             [&](const Expr& load) { return isConstant(load->source); });
}

bool Dataflow::isConstant(const prim::Product& product) const {
  return isConstant(product.lhs.element) && isConstant(product.rhs.element);
}

Expr Dataflow::throughViews(Value tensor) const {
  const ir::Tensor& own = graph_[tensor];
  const Node* producer = producerOf(tensor);
  if (producer == nullptr || !producer->is<prim::Compute>())
    return loadOf(graph_, tensor, indexOver(own.shape));
  const Expr& body = bodyOf(*producer);
  const Expr& source = body->op == Op::Cast ? body->operands[0] : body;
  if (source->op != Op::Load) return loadOf(graph_, tensor, indexOver(own.shape));
  return cast(at(throughViews(source->source), graph_[source->source].shape, source->indices),
              own.dtype);
}

}  // namespace aotc::lowering
