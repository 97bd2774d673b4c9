#include <algorithm>

#include "lowering/foreign/call.h"
#include "lowering/foreign/passes.h"
#include "lowering/ops/builder.h"

namespace aotc::lowering::foreign {
namespace {

/// None unless `offset` is a sum of strides.
std::optional<ir::Strided> stridesOf(const Sym& offset, const Shape& shape) {
  ir::Strided layout{.offset = offset};
  for (const Sym& variable : indexOver(shape)) {
    const std::optional<Sym> stride = variable == 0 ? Sym(0) : strideOf(offset, variable);
    if (!stride || !stride->variables().empty()) return std::nullopt;
    layout.strides.push_back(*stride);
    layout.offset = layout.offset - *stride * variable;
  }
  return layout.offset.variables().empty() ? std::optional(layout) : std::nullopt;
}

class Constrainer {
 public:
  Constrainer(Builder& builder, Node node)
      : builder_(builder),
        graph_(builder.graph()),
        node_(std::move(node)),
        call_(node_.as<Call>()),
        oldBases_(std::exchange(call_.bases, {})),
        oldWritten_(writtenBy(node_)) {}

  void run() {
    builder_.setLocation(node_.location);
    node_.results.resize(node_.results.size() - oldWritten_.size());
    std::vector<std::vector<Operand*>> groups(oldBases_.size());
    std::vector<std::vector<Sym>> traced;
    for (Operand& operand : call_.operands) {
      traced.push_back(operand.strides);
      if (operand.base >= 0) {
        groups[operand.base].push_back(&operand);
      } else {
        placeRead(operand);
      }
    }
    for (size_t k = 0; k < groups.size(); ++k) placeGroup(k, groups[k]);
    // A result's strides may follow those of an operand, and so differ through no fault of its own.
    for (size_t i = 0; i < traced.size(); ++i) {
      const Operand& operand = call_.operands[i];
      if (!sameStrides(operand.shape, operand.strides, traced[i])) call_.checksStrides = false;
    }
    node_.prim = call_;
    builder_.append(std::move(node_));
    for (Node& copyBack : after_) builder_.append(std::move(copyBack));
  }

 private:
  /// The strides that a copy of the operand gets.
  std::vector<Sym> preferred(const Operand& operand) const {
    if (call_.layout == Layout::Exact) return operand.strides;
    const Order order = call_.layout == Layout::Contiguous
                            ? rowMajor(operand.shape.size())
                            : orderOf(operand.shape, operand.strides);
    return denseStrides(operand.shape, order);
  }

  /// Places the operand where `offset` says that its elements lie, if its operator allows that.
  bool tryInPlace(Operand& operand, const Sym& offset) const {
    const std::optional<ir::Strided> found = stridesOf(offset, operand.shape);
    if (!found) return false;
    const auto isForward = [](const Sym& stride) { return stride.bounds().min >= 0; };
    if (sameStrides(operand.shape, found->strides, preferred(operand))) {
      operand.strides = preferred(operand);
    } else if (call_.layout == Layout::Flexible && !operand.isComplex &&
               std::ranges::all_of(found->strides, isForward)) {
      operand.strides = found->strides;
    } else if (call_.layout == Layout::Contiguous ||
               !sameStrides(operand.shape, found->strides, operand.strides)) {
      return false;
    }
    operand.offset = found->offset;
    operand.elements.reset();
    operand.window.clear();
    return true;
  }

  static std::optional<Order> denseOrder(const Operand& operand) {
    const Order order = orderOf(operand.shape, operand.strides);
    const bool isDense =
        sameStrides(operand.shape, operand.strides, denseStrides(operand.shape, order));
    return isDense ? std::optional(order) : std::nullopt;
  }

  /// A vector that holds the elements at the operand's strides, which leave gaps or overlap.
  Tensor spread(const Operand& operand, const Expr& elements) {
    const Tensor zeros = builder_.stored({spanOf(operand.shape, operand.strides)}, {0},
                                         [&](const Index&) { return constant(operand.dtype, 0); });
    Shape domain = operand.shape;
    for (size_t d = 0; d < domain.size(); ++d) {
      if (operand.strides[d] == 0) domain[d] = min(domain[d], 1);
    }
    // Elements that overlap are equal, so their order does not matter.
    Tensor vector = builder_.scatter(
        zeros, domain, [&](const Index& i) { return zeros({dot(i, operand.strides)}); },
        [&](const Index& i, const Expr&) { return at(elements, operand.shape, i); }, true);
    graph_[vector.value].order = {0};
    return vector;
  }

  void placeRead(Operand& operand) {
    const Expr elements = operand.elements.value();
    if (elements->op == Op::Load && tryInPlace(operand, offsetOf(graph_, elements))) {
      operand.storage = elements->source;
      return;
    }
    operand.strides = preferred(operand);
    const std::optional<Order> order = denseOrder(operand);
    const auto element = [&](const Index&) { return elements; };
    operand.storage =
        (order ? builder_.stored(operand.shape, *order, element) : spread(operand, elements)).value;
    operand.elements.reset();
  }

  Value addBase(const Expr& before, ir::Tensor tensor) {
    call_.bases.push_back(before);
    node_.results.push_back(graph_.add(std::move(tensor)));
    return node_.results.back();
  }

  void placeGroup(size_t k, const std::vector<Operand*>& group) {
    ir::Tensor whole = graph_[oldWritten_[k]];
    whole.imported = -1;  // Its copies hold older contents.
    std::vector<Operand*> copied;
    bool anyInPlace = false;
    for (Operand* operand : group) {
      operand->base = static_cast<int>(call_.bases.size());
      if (tryInPlace(*operand, offsetOf(whole, operand->window))) {
        anyInPlace = true;
      } else if (operand->isWritten) {
        copied.push_back(operand);
      } else {
        operand->base = -1;
        operand->elements = at(oldBases_[k], whole.shape, std::exchange(operand->window, {}));
        placeRead(*operand);
      }
    }
    Value contents;
    if (anyInPlace) {
      contents = addBase(oldBases_[k], whole);
    } else {
      contents = graph_.add(whole);
      builder_.append(computeNode(contents, oldBases_[k], node_.location));
    }
    for (auto next = copied.begin(); next != copied.end(); ++next) {
      Operand& operand = **next;
      operand.strides = preferred(operand);
      // A tensor that is passed twice is still one tensor.
      const auto twin = std::find_if(copied.begin(), next, [&](const Operand* other) {
        return other->window == operand.window && other->shape == operand.shape;
      });
      if (twin != next) {
        operand.base = (*twin)->base;
        operand.strides = (*twin)->strides;
      } else {
        contents = writeThroughCopy(operand, oldBases_[k], contents);
      }
    }
    for (Operand* operand : copied) operand->window.clear();
    // The last of them takes the name that later nodes know.
    std::vector<Value>& definer = copied.empty() ? node_.results : after_.back().results;
    std::ranges::replace(definer, contents, oldWritten_[k]);
  }

  /// Returns what the base holds once the operand has been copied back into `contents`.
  Value writeThroughCopy(Operand& operand, const Expr& before, Value contents) {
    const ir::Tensor whole = graph_[contents];
    const Expr elements = at(before, whole.shape, operand.window);
    Index index = indexOver(operand.shape);
    operand.base = static_cast<int>(call_.bases.size());
    Value copy;
    if (const std::optional<Order> order = denseOrder(operand)) {
      copy = addBase(elements, {.dtype = operand.dtype, .shape = operand.shape, .order = *order});
    } else {
      const Tensor vector = spread(operand, elements);
      copy = addBase(vector(indexOver(vector.shape)), graph_[vector.value]);
      index = {dot(index, operand.strides)};
    }
    const bool repeats = std::ranges::any_of(indexOver(operand.shape), [&](const Sym& variable) {
      return variable != 0 && !loadOf(graph_, contents, operand.window).uses(variable);
    });
    after_.push_back({.prim = prim::Scatter{.base = contents,
                                            .extents = operand.shape,
                                            .target = loadOf(graph_, contents, operand.window),
                                            .value = loadOf(graph_, copy, index),
                                            .distinct = !repeats},
                      .results = {graph_.add(whole)},
                      .location = node_.location});
    return after_.back().results[0];
  }

  Builder& builder_;
  Graph& graph_;
  Node node_;
  Call call_;
  std::vector<Expr> oldBases_;
  std::vector<Value> oldWritten_;
  std::vector<Node> after_;
};

}  // namespace

void constrainOperands(Graph& graph) {
  Builder builder(graph);
  for (Node& node : graph.body.nodes) {
    if (node.is<prim::Foreign>()) {
      Constrainer(builder, std::move(node)).run();
    } else {
      builder.append(std::move(node));
    }
  }
  graph.body.nodes = builder.takeNodes();
}

}  // namespace aotc::lowering::foreign
