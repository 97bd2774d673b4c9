// A library's epilogue is fixed: a bias, then an addend, then ReLU. A product takes in its only
// reader whenever that is the next of these, and moves to the reader's place.
#include <unordered_map>
#include <unordered_set>

#include "lowering/cuda/passes.h"
#include "lowering/origins.h"
#include "lowering/passes/fold_scales.h"
#include "lowering/quantize.h"

namespace aotc::lowering {
namespace {

Expr withoutWidening(const Expr& x) {
  const bool widens =
      x->op == Op::Cast && x.dtype() == DType::F32 && isHalf(x->operands[0].dtype());
  return widens ? x->operands[0] : x;
}

class Absorber {
 public:
  explicit Absorber(Graph& graph)
      : graph_(graph),
        builder_(graph),
        constant_(findConstants(graph)),
        users_(countUsers(graph)),
        readers_(graph.tensors.size()) {
    for (const Node& node : graph.body.nodes) {
      forEachOperand(node, [&](Value operand) { readers_[operand.id] = &node; });
    }
  }

  void run() {
    for (const Node& node : graph_.body.nodes) {
      if (opensRegion(node) || closesRegion(node)) open_.clear();
      builder_.setLocation(node.location);
      std::optional<Node> product;
      if (node.op == prim::kCompute) product = absorbed(node);
      if (product) mergeOrigins(*product, originsOf(node));
      if (isHeavyProduct(graph_, node) && !constant_[node.results[0].id]) product = node;
      if (product) {
        product->results = node.results;
        if (users_[node.results[0].id] == 1) open_.emplace(node.results[0].id, *product);
        if (mayRound(*product)) rounded_.insert(node.results[0].id);
      }
      // A product that has moved stays behind too, unused.
      builder_.append(product.value_or(node));
    }
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  /// Tensors that this pass has made are weights.
  bool isConstant(Value value) const {
    return value.id >= std::ssize(constant_) || constant_[value.id];
  }

  /// Whether its f32 result will be stored in half precision, as the user allowed.
  bool mayRound(const Node& product) const {
    return isSet(product, "rounds") && graph_[product.results[0]].dtype == DType::F32 &&
           (product.op == prim::kConv || isConstant(product.arg("rhs").get<Value>()));
  }

  /// Whether the node's result is a `dtype`, or is only rounded to one, perhaps after a shift for
  /// each channel. Nothing else then sees how exact it is.
  bool endsIn(const Node& node, DType dtype, size_t channelAxis) const {
    const Value result = node.results[0];
    if (graph_[result].dtype == dtype) return true;
    const Node* next = readers_[result.id];
    if (users_[result.id] != 1 || next == nullptr || next->op != prim::kCompute) return false;
    const Expr& rounding = bodyOf(*next);
    if (rounding->op != Op::Cast || rounding.dtype() != dtype) return false;
    const Expr own = loadOf(graph_, result, indexOver(graph_[result].shape));
    const Expr& sum = rounding->operands[0];
    if (sum->op != Op::Add) return sum == own;
    const size_t side = sum->operands[0] == own ? 0 : 1;
    const Expr& shift = sum->operands[1 - side];
    return sum->operands[side] == own && shift->op == Op::Load && isConstant(shift->source) &&
           shift->indices == Index{own->indices[channelAxis]};
  }

  std::optional<Node> absorbed(const Node& reader) {
    const std::vector<Value> operands = operandsOf(reader);
    for (size_t i = operands.size(); i-- > 0;) {
      const auto found = open_.find(operands[i].id);
      if (found == open_.end()) continue;
      if (std::optional<Node> product = absorbed(found->second, reader)) return product;
    }
    return std::nullopt;
  }

  std::optional<Node> absorbed(Node product, const Node& reader) {
    const DType narrow = operandType(product);
    const Shape shape = graph_[product.results[0]].shape;
    const DType wanted = graph_[reader.results[0]].dtype;
    if (graph_[reader.results[0]].shape != shape || !isFloat(narrow)) return std::nullopt;
    const bool convolves = product.op == prim::kConv;
    const size_t axis = convolves ? 1 : shape.size() - 1;
    if (!endsIn(reader, narrow, axis) && !(mayRound(product) && wanted == DType::F32))
      return std::nullopt;
    const bool awaitsBias = isSet(product, "biased");
    if (awaitsBias) product.set("biased", {false});

    const Expr own = loadOf(graph_, product.results[0], indexOver(shape));
    Expr body = bodyOf(reader);
    if (body->op == Op::Cast && isHalf(narrow) && wanted == narrow) body = Expr(body->operands[0]);
    if (body == own) return product;
    if (body->operands.size() != 2 || isSet(product, "relu")) return std::nullopt;
    const size_t side = withoutWidening(body->operands[0]) == own ? 0 : 1;
    if (withoutWidening(body->operands[side]) != own) return std::nullopt;
    const Expr other = withoutWidening(body->operands[1 - side]);

    // cuBLASLt does not promise that its ReLU keeps NaN.
    if (body->op == Op::Max && convolves && other == constant(body.dtype(), 0)) {
      product.set("relu", {true});
      return product;
    }
    if (other->op != Op::Load || other->source == own->source ||
        product.find("addend") != nullptr) {
      return std::nullopt;
    }
    if (body->op == Op::Add && other->indices == own->indices &&
        graph_[other->source].shape == shape &&
        (other.dtype() == narrow || rounded_.contains(other->source.id))) {
      product.set("addend", {other->source});
      return product;
    }
    if (other->indices != Index{own->indices[axis]} ||
        graph_[other->source].shape[0] != shape[axis]) {
      return std::nullopt;
    }
    // Anything else of this shape may be a mask, whose constants half precision cannot hold.
    const bool isWeight = isConstant(other->source) && (convolves || awaitsBias);
    if (body->op == Op::Add && (other.dtype() == narrow || isWeight)) {
      return withBias(std::move(product), other->source);
    }
    if (body->op != Op::Mul || !convolves || !isWeight || other.dtype() != body.dtype() ||
        !isConstant(product.arg("weight").get<Value>()) || !hasConstantBias(product)) {
      return std::nullopt;
    }
    if (isHalf(narrow)) product.set("rounds", {true});
    return scaledConvolution(builder_, std::move(product), other->source);
  }

  bool hasConstantBias(const Node& product) const {
    const Arg* bias = product.find("bias");
    return bias == nullptr || bias->isNone() || isConstant(bias->get<Value>());
  }

  std::optional<Node> withBias(Node product, Value bias) {
    const Arg* old = product.find("bias");
    const bool isFirst = old == nullptr || old->isNone();
    if (!isFirst && !(isConstant(bias) && hasConstantBias(product))) return std::nullopt;
    if (!isFirst) {
      const Tensor first = builder_.tensor(old->get<Value>());
      const Tensor second = builder_.tensor(bias);
      const DType dtype = isHalf(first.dtype) ? DType::F32 : first.dtype;
      const auto sum = [&](const Index& i) {
        return cast(first(i), dtype) + cast(second(i), dtype);
      };
      bias = builder_.compute(first.shape, sum).value;
    }
    product.set("bias", {bias});
    return product;
  }

  Graph& graph_;
  Builder builder_;
  std::vector<bool> constant_;
  std::vector<int> users_;
  /// By value id, the last node that reads it.
  std::vector<const Node*> readers_;
  /// By the id of its result, each product of this region that has just one reader.
  std::unordered_map<int, Node> open_;
  std::unordered_set<int> rounded_;
};

}  // namespace

bool isHeavyProduct(const Graph& graph, const Node& node) {
  const auto shapeOf = [&](std::string_view name) {
    return graph[node.arg(name).get<Value>()].shape;
  };
  if (node.op == prim::kMatmul) {
    const Shape rhs = shapeOf("rhs");
    return weightBits(node) == 0 && rhs.back().bounds().max > 1 &&
           rhs[rhs.size() - 2].bounds().max > 1;
  }
  if (node.op != prim::kConv) return false;
  const Shape weight = shapeOf("weight");
  const bool isDepthwise = weight[1] == 1 && node.arg("groups").get<Sym>() != 1;
  return !isDepthwise && weight.size() <= 5 && product(weight) != 0;
}

void absorbEpilogues(Graph& graph) { Absorber(graph).run(); }

}  // namespace aotc::lowering
