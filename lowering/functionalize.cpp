// Every tensor is a window onto a root, the tensor that owns its storage. A write gives the root
// new contents, and a later read of any of its windows is made afresh from those.
#include <unordered_map>

#include "lowering/ops/builder.h"
#include "lowering/passes.h"

namespace aotc::lowering {
namespace {

struct Window {
  Value root;
  /// The root's index, in terms of the window's own.
  Index source;
  /// The oldest tensor on the way from the root whose layout export recorded.
  std::optional<Value> tracedBase;
  /// A pure value with the window's elements, and the root's contents that it was read from.
  Value snapshot;
  Value snapshotOf;
};

class Functionalizer {
 public:
  explicit Functionalizer(Graph& graph) : graph_(graph), builder_(graph) {}

  void run() {
    for (Node& node : graph_.body.nodes) {
      builder_.setLocation(node.location);
      if (node.op == prim::kView) {
        addView(node.results[0], bodyOf(node)->source, bodyOf(node)->indices);
      } else if (node.op == prim::kStridedView) {
        addStridedView(node);
      } else if (node.op == prim::kWrite) {
        write(node.arg("target").get<Value>(), node.arg("source").get<Value>());
      } else {
        replaceOperands(node, [&](Value operand) { return read(operand); });
        builder_.append(std::move(node));
      }
    }
    builder_.setLocation(-1);
    for (const Value input : graph_.body.parameters) {
      if (contents(input) != input) graph_.updates.push_back({input, ownedContents(input)});
    }
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  Window& window(Value value) {
    const auto [found, isNew] = windows_.try_emplace(value.id);
    if (isNew) {
      found->second = {.root = value, .source = indexOver(graph_[value].shape)};
      if (graph_[value].traced) found->second.tracedBase = value;
    }
    return found->second;
  }

  Value contents(Value root) const {
    const auto found = contents_.find(root.id);
    return found == contents_.end() ? root : found->second;
  }

  /// Contents that no other input holds, so that updates can be stored in any order.
  Value ownedContents(Value input) {
    const Tensor last = builder_.tensor(contents(input));
    return builder_.compute(last.shape, [&](const Index& i) { return last(i); }).value;
  }

  void addView(Value view, Value base, const Index& index) {
    const Window parent = window(base);
    const Expr element = at(loadOf(graph_, parent.root, parent.source), graph_[base].shape, index);
    Window& own = window(view);
    own.root = parent.root;
    own.source = element->indices;
    if (parent.tracedBase) own.tracedBase = parent.tracedBase;
  }

  void addStridedView(const Node& node) {
    const Value base = window(node.arg("source").get<Value>()).tracedBase.value();
    const ir::Tensor owner = graph_[base];
    const ir::Strided layout = owner.traced.value();
    const Order order = orderOf(owner.shape, layout.strides);
    const Index all = indexOver(owner.shape);
    const Shape shape = graph_[node.results[0]].shape;
    const std::vector<Sym> strides = symsOf(node.arg("strides"));
    const Sym first = node.arg("offset").get<Sym>() - layout.offset;
    Sym last = first;
    for (size_t d = 0; d < shape.size(); ++d) last = last + (shape[d] - 1) * strides.at(d);
    const Sym inside = either(equal(product(shape), 0),
                              both(lessEqual(0, first), less(last, product(owner.shape))));
    const bool dense = dot(all, layout.strides) == dot(all, denseStrides(owner.shape, order));
    if (inside == 0 || (!dense && product(shape) != 0)) {
      throw UserError(
          "aten.as_strided reaches storage that is not part of '{}'\n  at {}\n"
          "  help: make that tensor contiguous, then export again",
          owner.name, graph_.source(node.location));
    }
    builder_.require(inside, "as_strided reaches element {0} of a storage of {1}", last,
                     product(owner.shape));
    addView(node.results[0], base,
            unflatten(first + dot(indexOver(shape), strides), owner.shape, order));
  }

  Value read(Value value) {
    const auto found = windows_.find(value.id);
    if (found == windows_.end() || found->second.root == value) return contents(value);
    Window& own = found->second;
    const Value current = contents(own.root);
    if (own.snapshotOf != current) {
      const ir::Tensor view = graph_[value];
      own.snapshotOf = current;
      own.snapshot = builder_
                         .compute(view.shape,
                                  [&](const Index&) { return loadOf(graph_, current, own.source); })
                         .value;
      graph_[own.snapshot].name = view.name;
    }
    return own.snapshot;
  }

  void write(Value target, Value source) {
    const Tensor elements = builder_.tensor(read(source));
    const Window own = window(target);
    const Tensor root = builder_.tensor(contents(own.root));
    if (elements.shape == root.shape && own.source == indexOver(root.shape)) {
      contents_[own.root.id] = elements.value;
      return;
    }
    const Tensor result = builder_.scatter(
        root, elements.shape, [&](const Index&) { return root(own.source); },
        [&](const Index& i, const Expr&) { return elements(i); }, true);
    contents_[own.root.id] = result.value;
  }

  Graph& graph_;
  Builder builder_;
  std::unordered_map<int, Window> windows_;
  /// For each root that has been written, the pure value that it now holds.
  std::unordered_map<int, Value> contents_;
};

}  // namespace

void functionalize(Graph& graph) { Functionalizer(graph).run(); }

}  // namespace aotc::lowering
