// Chooses how a GPU does each matmul, convolution and attention.
#include <algorithm>
#include <map>

#include "lowering/cuda/attention.h"
#include "lowering/cuda/passes.h"
#include "lowering/cuda/prims.h"
#include "lowering/cuda/quantized.h"
#include "lowering/direct.h"
#include "lowering/ops/copies.h"
#include "lowering/origins.h"
#include "lowering/precision.h"

namespace aotc::lowering {
namespace {

/// Packing a merged weight takes a branch for each part.
constexpr size_t kMostMerged = 4;

std::optional<Value> optionalValue(const Node& node, std::string_view name) {
  const Arg* arg = node.find(name);
  return arg == nullptr || arg->isNone() ? std::nullopt : std::optional(arg->get<Value>());
}

/// From the index of a channels-last tensor to that of ATen's.
Index channelsFirst(Index index) {
  std::rotate(index.begin() + 1, index.end() - 1, index.end());
  return index;
}

Index channelsLast(Index index) {
  std::rotate(index.begin() + 1, index.begin() + 2, index.end());
  return index;
}

/// Whether the same padding on both sides gives its result, which is all that cuDNN can do.
bool padsEvenly(const Convolution& c) {
  for (size_t d = 0; d < c.places.size(); ++d) {
    const Sym slack =
        c.input.shape[d + 2] + 2 * c.padding[d] - (c.kernel[d] - 1) * c.dilation[d] - 1;
    if (c.padding[d].bounds().min < 0 || floorDiv(slack, c.stride[d]) + 1 != c.places[d])
      return false;
  }
  return true;
}

class Selector {
 public:
  explicit Selector(Graph& graph)
      : graph_(graph),
        nodes_(graph.body.nodes),
        builder_(graph),
        narrow_(builder_),
        producers_(graph.tensors.size()),
        done_(nodes_.size()) {
    for (const Node& node : nodes_) {
      for (const Value result : node.results) producers_[result.id] = &node;
    }
  }

  void run() {
    groupLinearLayers();
    for (const Node& node : nodes_) select(node);
    graph_.body.nodes = builder_.takeNodes();
  }

 private:
  /// Matmuls that have all but their right operands and biases in common.
  using Group = std::vector<const Node*>;

  bool isOurs(const Node& node) const {
    return node.results.size() == 1 && !narrow_.isConstant(node.results[0]);
  }

  DType resultType(const Node& product) const {
    const DType narrow = operandType(product);
    const bool rounds =
        product.op == prim::kConv || graph_[product.results[0]].dtype == narrow ||
        optionalValue(product, "bias") || optionalValue(product, "addend") ||
        (isSet(product, "rounds") && narrow_.isConstant(product.arg("rhs").get<Value>()));
    return isHalf(narrow) && !rounds ? DType::F32 : narrow;
  }

  void groupLinearLayers() {
    std::map<std::tuple<Value, DType, DType, bool>, const Node*> leaders;
    for (const Node& node : nodes_) {
      if (opensRegion(node) || closesRegion(node)) leaders.clear();
      if (node.op != prim::kMatmul || !isOurs(node) || !isHeavyProduct(graph_, node)) continue;
      const Value rhs = node.arg("rhs").get<Value>();
      const std::optional<Value> bias = optionalValue(node, "bias");
      const Node* first = &node;
      if (narrow_.isConstant(rhs) && graph_[rhs].shape.size() == 2 &&
          !optionalValue(node, "addend") && (!bias || narrow_.isConstant(*bias))) {
        const Node*& leader = leaders[{node.arg("lhs").get<Value>(), operandType(node),
                                       resultType(node), isSet(node, "tf32")}];
        if (leader == nullptr || groups_[leader].size() == kMostMerged) leader = &node;
        first = leader;
      }
      groups_[first].push_back(&node);
    }
  }

  void select(const Node& node) {
    if (std::exchange(done_[&node - nodes_.data()], 1) != 0) return;
    builder_.setOrigin(node.location, node.shares);
    if (const auto group = groups_.find(&node); group != groups_.end())
      return multiply(group->second);
    if (node.op == prim::kConv && isOurs(node)) return convolve(Convolution(builder_, node));
    if (node.op == prim::kAttention && isOurs(node)) return selectCudaAttention(builder_, node);
    if (weightBits(node) != 0) return selectCudaQuantized(builder_, node, narrow_);
    if (node.op == prim::kMatmul && isOurs(node)) return multiplyDirectly(builder_, node);
    builder_.append(node);
  }

  /// Brings forward the nodes that make a constant.
  void prepare(Value constant) {
    const Node* node = producers_[constant.id];
    if (node == nullptr || done_[node - nodes_.data()] != 0) return;
    for (const Value operand : operandsOf(*node)) prepare(operand);
    select(*node);
  }

  Tensor dense(const Shape& shape, const ElementFn& element) {
    return builder_.stored(shape, rowMajor(shape.size()), element);
  }

  Shape shapeOf(const Node& node, std::string_view operand) const {
    return graph_[node.arg(operand).get<Value>()].shape;
  }

  /// The element in a column of the group's matrices, laid side by side.
  Expr sideBySide(std::span<const Node* const> group, const Sym& column,
                  const std::function<Expr(const Node&, const Sym&)>& element) {
    const Sym width = shapeOf(*group[0], "rhs").back();
    builder_.setLocation(group[0]->location);
    const Expr first = element(*group[0], column);
    if (group.size() == 1) return first;
    return guarded(less(column, width), first,
                   sideBySide(group.subspan(1), column - width, element));
  }

  Tensor rightOperand(const Group& group, const Sym& columns) {
    const Shape own = shapeOf(*group[0], "rhs");
    // Tensor cores read both operands fastest along the depth.
    Order order = rowMajor(own.size());
    if (narrow_.isConstant(group[0]->arg("rhs").get<Value>()))
      std::swap(order.back(), order.end()[-2]);
    return builder_.stored(with(own, own.size() - 1, columns), order, [&](const Index& i) {
      return sideBySide(group, i.back(), [&](const Node& node, const Sym& column) {
        return narrow_(node, node.arg("rhs").get<Value>(), with(i, i.size() - 1, column));
      });
    });
  }

  Tensor biases(const Group& group, const Sym& columns) {
    return dense({columns}, [&](const Index& i) {
      return sideBySide(group, i[0], [&](const Node& node, const Sym& column) {
        const std::optional<Value> bias = optionalValue(node, "bias");
        return bias ? narrow_(node, *bias, {column}) : constant(operandType(node), -0.0);
      });
    });
  }

  void multiply(const Group& group) {
    const Node& first = *group[0];
    Sym columns = 0;
    bool hasBias = false;
    std::vector<ir::Origin> shares;
    for (const Node* node : group) {
      std::ranges::copy(originsOf(*node), std::back_inserter(shares));
      done_[node - nodes_.data()] = 1;
      for (const Value operand : operandsOf(*node)) prepare(operand);
      columns = columns + shapeOf(*node, "rhs").back();
      hasBias = hasBias || optionalValue(*node, "bias");
    }
    const Tensor left = builder_.tensor(first.arg("lhs").get<Value>());
    const size_t batchRank = shapeOf(first, "rhs").size() - 2;
    const Shape batch = sliceOf(left.shape, 0, batchRank);
    const Shape rows = sliceOf(left.shape, batchRank, left.shape.size() - 1);
    const Shape extents = {product(batch), product(rows), columns, left.size(-1)};
    const Index v = indexOver(extents);
    const Index row = concat(unflatten(v[0], batch), unflatten(v[1], rows));

    const auto rounded = [&](const Tensor& x) {
      return dense(x.shape, [&](const Index& i) { return cast(x(i), operandType(first)); });
    };
    builder_.setLocation(first.location);
    std::vector<ir::NamedArg> args = {
        {"extents", listOf(extents)},
        {"lhs", {rounded(left)(concat(row, {v[3]}))}},
        {"rhs", {rightOperand(group, columns)(concat(unflatten(v[0], batch), {v[3], v[2]}))}},
        {"tf32", {isSet(first, "tf32")}}};
    if (hasBias) args.push_back({"bias", {biases(group, columns)({v[2]})}});
    if (const std::optional<Value> addend = optionalValue(first, "addend")) {
      args.push_back({"addend", {rounded(builder_.tensor(*addend))(concat(row, {v[2]}))}});
    }
    builder_.setOrigin(first.location, std::move(shares));
    const Tensor all = builder_.emit(prim::kStridedMatmul, std::move(args), resultType(first),
                                     sliceOf(extents, 0, 3));
    Sym start = 0;
    for (const Node* node : group) {
      define(builder_, *node, [&](const Index& i) {
        const Index at = {flatten(sliceOf(i, 0, batchRank), batch),
                          flatten(sliceOf(i, batchRank, i.size() - 1), rows), start + i.back()};
        return cast(all(at), graph_[node->results[0]].dtype);
      });
      start = start + shapeOf(*node, "rhs").back();
    }
  }

  void convolve(const Convolution& c) {
    const Node& node = c.node;
    if (!isHeavyProduct(graph_, node)) return c.finish(c.direct());
    const auto operand = [&](Value tensor) -> Arg {
      const Shape own = graph_[tensor].shape;
      const Shape shape = own.size() == 1 ? own : channelsLast(own);
      return {dense(shape, [&](const Index& i) {
        return narrow_(node, tensor, own.size() == 1 ? i : channelsFirst(i));
      })(indexOver(shape))};
    };
    const ir::Tensor result = graph_[node.results[0]];
    const Shape shape = channelsLast(result.shape);
    Shape image = Convolution::spatial(c.input.shape);
    Shape padding = c.padding;
    const Arg input = [&]() -> Arg {
      if (padsEvenly(c)) return operand(c.input.value);
      for (size_t d = 0; d < image.size(); ++d) {
        image[d] = (c.places[d] - 1) * c.stride[d] + (c.kernel[d] - 1) * c.dilation[d] + 1;
        padding[d] = 0;
      }
      const Shape padded = channelsLast(concat(sliceOf(c.input.shape, 0, 2), image));
      return {dense(padded, [&](const Index& last) {
        const Index i = channelsFirst(last);
        const Index at = c.unpadded(i[0], i[1], Convolution::spatial(i));
        return guarded(isInside(c.input, at, 2), narrow_(node, c.input.value, at), 0);
      })(indexOver(padded))};
    }();
    std::vector<ir::NamedArg> args = {
        {"extents", listOf(concat(concat(shape, c.kernel), {c.inputsPerGroup}))},
        {"lhs", input},
        {"rhs", operand(c.weight.value)},
        {"tf32", {isSet(node, "tf32")}},
        {"relu", {isSet(node, "relu")}},
        {"image", listOf(image)},
        {"padding", listOf(padding)}};
    for (const char* name : {"stride", "dilation", "groups"}) {
      args.push_back({name, node.arg(name)});
    }
    for (const char* name : {"bias", "addend"}) {
      if (const auto tensor = optionalValue(node, name)) args.push_back({name, operand(*tensor)});
    }
    const Tensor sums = builder_.emit(prim::kDenseConv, std::move(args), resultType(node), shape);
    define(builder_, node,
           [&](const Index& i) { return cast(sums(channelsLast(i)), result.dtype); });
  }

  Graph& graph_;
  const std::vector<Node>& nodes_;
  Builder builder_;
  OperandCaster narrow_;
  /// By value id.
  std::vector<const Node*> producers_;
  /// By position.
  std::vector<uint8_t> done_;
  /// By their first members.
  std::map<const Node*, Group> groups_;
};

}  // namespace

void selectCudaKernels(Graph& graph) { Selector(graph).run(); }

bool suitsLibrary(const Graph& graph, const Node& node, std::string_view operand,
                  const Expr& direct) {
  if (direct->op != Op::Load) return false;
  const Sym offset = offsetOf(graph, direct);
  if (node.op != prim::kStridedMatmul || (operand != "lhs" && operand != "rhs")) {
    const Sym start = offset - offsetOf(graph, node.arg(operand).get<Expr>());
    // cuDNN reads whole vectors.
    return start.variables().empty() &&
           (node.op != prim::kDenseConv || mod(start * byteSize(direct.dtype()), 16) == 0);
  }
  const Shape extents = domainOf(graph, node);
  Shape strides;
  for (const Sym& variable : indexOver(extents)) {
    const std::optional<Sym> stride = variable == 0 ? Sym(0) : strideOf(offset, variable);
    if (!stride || !stride->variables().empty() || stride->bounds().min < 0) return false;
    strides.push_back(*stride);
  }
  const auto runsAlong = [&](size_t inner, size_t outer) {
    return (extents[inner] == 1 || strides[inner] == 1) &&
           (extents[outer] == 1 || strides[outer].hint() >= extents[inner].hint());
  };
  const size_t side = operand == "lhs" ? 1 : 2;
  return runsAlong(3, side) || runsAlong(side, 3);
}

}  // namespace aotc::lowering
