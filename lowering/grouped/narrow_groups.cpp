#include <map>

#include "lowering/grouped/groups.h"
#include "lowering/grouped/passes.h"

namespace aotc::lowering::grouped {
namespace {

/// Makes narrow twins of the wide nodes before one loop that picks. Those stay behind, unused.
class Narrower {
 public:
  Narrower(Builder& builder, const Dataflow& flow, Groups groups, const Shape& shape)
      : builder_(builder),
        flow_(flow),
        groups_(std::move(groups)),
        shape_(shape),
        index_(indexOver(shape)),
        wideColumn_(ir::indexOver({shape[0], groups_.count * shape[1]})[1]) {}

  /// The same element, in terms of the narrow columns. Each load looks its own group up, so that
  /// a reduction stays outermost, where threads can share it.
  Expr narrowed(const Expr& element) {
    const auto replace = [&](const Expr& x) -> std::optional<Expr> {
      if ((x->op != Op::Load && x->op != Op::Index) || !x.uses(wideColumn_)) return std::nullopt;
      const std::optional<Tensor> twin = x->op == Op::Load ? twinOf(x->source) : std::nullopt;
      return twin ? (*twin)(index_) : lookedUp(x);
    };
    return rewrite(element, {.replace = replace});
  }

  std::optional<Tensor> twinOf(Value wide) {
    if (const auto found = twins_.find(wide); found != twins_.end()) return found->second;
    const Node* producer = flow_.producerOf(wide);
    if (producer == nullptr || !groupsOf(flow_, wide)) return std::nullopt;
    Node node = *producer;
    if (auto* compute = node.getIf<prim::Compute>()) {
      compute->body = narrowed(compute->body);
    } else if (auto* product = node.getIf<prim::Product>(); product != nullptr && suits(*product)) {
      narrow(*product);
    } else {
      return std::nullopt;
    }
    Graph& graph = builder_.graph();
    const Value twin = graph.add({.dtype = graph[wide].dtype, .shape = shape_});
    node.results = {twin};
    builder_.append(std::move(node));
    return twins_[wide] = builder_.tensor(twin);
  }

 private:
  static bool suits(const prim::Product& product) {
    using enum prim::Product::Method;
    return (product.method == Packed || product.method == Tiled) && product.batch.empty();
  }

  Expr lookedUp(const Expr& element) const {
    return groups_.lookUp([&](const Sym& group) {
      return rewrite(element, {.variables = {{wideColumn_, group * shape_[1] + index_[1]}}});
    });
  }

  void narrow(prim::Product& product) {
    product.extents[product.columns] = shape_[1];
    // Which rows share a matrix is for the data to decide, and must not show in their sums.
    product.isBatchInvariant = true;
    for (Expr& step : product.epilogues) step = narrowed(step);
    Expr& element = product.rhs.element;
    if (!product.rhs.packing) {
      element = lookedUp(element);
      return;
    }
    const int panel = product.rhs.packing->panel;
    element = groups_.lookUp([&](const Sym& group) {
      const Sym column = group * shape_[1];
      Index first = element->indices;
      first.front() = floorDiv(column, panel);
      first.back() = mod(column, panel);
      return load(element->source, element.dtype(), first);
    });
  }

  Builder& builder_;
  const Dataflow& flow_;
  Groups groups_;
  Shape shape_;
  Index index_;
  Sym wideColumn_;
  std::map<Value, Tensor> twins_;
};

}  // namespace

void narrowGroups(Graph& graph) {
  const Dataflow flow(graph);
  Builder builder(graph);
  for (Node node : graph.body.nodes) {
    if (const std::optional<Groups> groups = groupsPickedBy(graph, node)) {
      const Shape shape = graph[node.results[0]].shape;
      Expr& body = node.as<prim::Compute>().body;
      Narrower narrower(builder, flow, *groups, shape);
      if (const std::optional<Tensor> twin = narrower.twinOf(inGroup(body, 0)->source))
        body = select(groups->hasGroup(), (*twin)(indexOver(shape)), 0);
    }
    builder.append(std::move(node));
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering::grouped
