#include <algorithm>

#include "lowering/epilogue.h"
#include "lowering/ops/builder.h"
#include "lowering/origins.h"
#include "lowering/passes/passes.h"

namespace aotc::lowering {
namespace {

class ScaleFolder {
 public:
  ScaleFolder(Graph& graph, const Backend& backend)
      : graph_(graph), backend_(backend), flow_(graph), builder_(graph) {}

  void run() {
    // A convolution that has been scaled stays behind too, unused.
    for (const Node& node : graph_.body.nodes) builder_.append(folded(node).value_or(node));
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  /// The node that makes what `x` loads, if only `reader` reads that, element for element.
  const Node* makerOf(const Expr& x, const Node& reader) const {
    const Shape& shape = graph_[reader.results[0]].shape;
    const bool isOwn = x->op == Op::Load && graph_[x->source].shape == shape &&
                       x->indices == indexOver(shape) && flow_.soleReaderOf(x->source) == &reader;
    return isOwn ? flow_.producerOf(x->source) : nullptr;
  }

  static bool roundsToHalf(const Node* node) {
    return node != nullptr && node->is<prim::Compute>() && bodyOf(*node)->op == Op::Cast &&
           isHalf(bodyOf(*node).dtype());
  }

  std::optional<Node> folded(const Node& node) {
    if (!node.is<prim::Compute>() || bodyOf(node)->op != Op::Mul) return std::nullopt;
    const Expr& scale = bodyOf(node)->operands[1];
    const Node* maker = makerOf(withoutWidening(bodyOf(node)->operands[0]), node);
    const Node* rounding = roundsToHalf(maker) ? maker : nullptr;
    if (rounding != nullptr) maker = makerOf(bodyOf(*rounding)->operands[0], *rounding);
    if (maker == nullptr || !maker->is<prim::Product>()) return std::nullopt;
    prim::Product product = maker->as<prim::Product>();
    if (!product.window || !isPerColumn(graph_, product, scale) || !flow_.isConstant(scale) ||
        !flow_.isConstant(product.rhs.element) || scale.dtype() != product.accumulator) {
      return std::nullopt;
    }
    if (rounding != nullptr && !mayMoveRounding(product, bodyOf(*rounding).dtype(), node))
      return std::nullopt;

    builder_.setLocation(node.location);
    product.rhs.element = scaled(product.rhs.element, scale->source);
    product.rhs.isRounded = product.rhs.isRounded || rounding != nullptr;
    // Until epilogues are fused, the only one is the convolution's own bias.
    for (Expr& step : product.epilogues) {
      step = adding(product, scaled(termOf(step, Op::Add).value(), scale->source));
    }
    Node result = *maker;
    result.prim = std::move(product);
    result.results = node.results;
    if (rounding != nullptr) mergeOrigins(result, originsOf(*rounding));
    mergeOrigins(result, originsOf(node));
    return result;
  }

  /// A model in half precision rounds before the scale and after it. A kernel that has to round its
  /// result anyway may do so just once.
  bool mayMoveRounding(const prim::Product& product, DType half, const Node& scaling) const {
    const Node* next = flow_.soleReaderOf(scaling.results[0]);
    return backend_.storedType(flow_, product) == half && roundsToHalf(next) &&
           bodyOf(*next).dtype() == half &&
           std::ranges::all_of(product.epilogues,
                               [&](const Expr& step) { return flow_.isConstant(step); });
  }

  /// The same load, from a tensor whose rows have been multiplied by their factors.
  Expr scaled(const Expr& load, Value factors) {
    const Tensor old = builder_.tensor(load->source);
    const auto element = [&](const Index& i) { return old(i) * loadOf(graph_, factors, {i[0]}); };
    return builder_.compute(old.shape, element)(load->indices);
  }

  Graph& graph_;
  const Backend& backend_;
  Dataflow flow_;
  Builder builder_;
};

}  // namespace

void foldScales(Graph& graph, const Backend& backend) { ScaleFolder(graph, backend).run(); }

}  // namespace aotc::lowering
