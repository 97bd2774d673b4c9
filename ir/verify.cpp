#include "ir/verify.h"

#include <algorithm>

#include "ir/verify_prims.h"
#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

bool isPermutation(const std::vector<int>& order, size_t rank) {
  std::vector<bool> seen(rank);
  for (const int dimension : order) {
    if (dimension < 0 || static_cast<size_t>(dimension) >= rank || seen[dimension]) return false;
    seen[dimension] = true;
  }
  return order.size() == rank;
}

class Verifier {
 public:
  explicit Verifier(const Graph& graph) : graph_(graph), owner_(graph.tensors.size(), nullptr) {}

  void run() {
    if (graph_.inputs.size() != graph_.body.parameters.size()) {
      fail(fmt::format("it describes {} inputs, but has {} parameters", graph_.inputs.size(),
                       graph_.body.parameters.size()));
    }
    std::vector<bool> updatable(graph_.tensors.size());
    checkBlock(graph_.body);
    for (const Value input : graph_.body.parameters) updatable[input.id] = true;
    for (const Update& update : graph_.updates) {
      const Tensor& input = use(update.input, graph_.body);
      const Tensor& contents = use(update.contents, graph_.body);
      if (!updatable[update.input.id]) {
        fail(label(update.input) + " is updated twice, or is not an input");
      }
      updatable[update.input.id] = false;
      if (input.dtype != contents.dtype || input.shape.size() != contents.shape.size()) {
        fail(fmt::format("{} is updated with {}, which has another dtype or rank",
                         label(update.input), label(update.contents)));
      }
    }
  }

 private:
  bool exists(Value value) const { return value.id >= 0 && value.id < std::ssize(graph_.tensors); }

  std::string label(Value value) const {
    if (!exists(value) || graph_[value].name.empty()) return fmt::format("tensor {}", value.id);
    return fmt::format("tensor {} (%{})", value.id, graph_[value].name);
  }

  [[noreturn]] void fail(const std::string& problem) const {
    if (node_ == nullptr) throw InternalError("invalid graph: {}", problem);
    std::string where = node_->op();
    if (!node_->results.empty()) where += " giving " + label(node_->results[0]);
    if (node_->location >= 0 && node_->location < std::ssize(graph_.locations)) {
      where += " at " + graph_.source(node_->location);
    }
    throw InternalError("invalid graph: node {}: {}", where, problem);
  }

  void define(Value value, const Block& block) {
    if (!exists(value)) fail(label(value) + " does not exist");
    if (owner_[value.id] != nullptr) fail(label(value) + " is defined twice");
    owner_[value.id] = &block;
    const Tensor& tensor = graph_[value];
    if (tensor.traced && tensor.traced->strides.size() != tensor.shape.size()) {
      fail(fmt::format("{} has rank {}, but {} strides", label(value), tensor.shape.size(),
                       tensor.traced->strides.size()));
    }
    if (!tensor.order.empty() && !isPermutation(tensor.order, tensor.shape.size())) {
      fail(fmt::format("the order of {} does not list each dimension once", label(value)));
    }
  }

  const Tensor& use(Value value, const Block& block) const {
    if (!exists(value)) fail(label(value) + " does not exist");
    if (owner_[value.id] == nullptr) fail(label(value) + " is used before it is defined");
    if (owner_[value.id] != &block) fail(label(value) + " belongs to another block");
    return graph_[value];
  }

  void checkLocation(int location) const {
    if (location < -1 || location >= std::ssize(graph_.locations)) {
      fail(fmt::format("location {} does not exist", location));
    }
  }

  void checkExpr(const Expr& root, const Block& block) const {
    for (const Sym& variable : root->freeVariables) {
      if (variable.atom()->id >= kFirstBoundVariable) fail(variable.str() + " has no binder");
    }
    visit(root, [&](const Expr& x) {
      checkLocation(x->location);
      if (x->op != Op::Load) return;
      const Tensor& source = use(x->source, block);
      if (source.dtype != x.dtype() || source.shape.size() != x->indices.size()) {
        fail(fmt::format("{} is {} of rank {}, but is loaded as {} of rank {}", label(x->source),
                         name(source.dtype), source.shape.size(), name(x.dtype()),
                         x->indices.size()));
      }
    });
  }

  void checkBlock(const Block& block) {
    const Node* outer = node_;
    for (const Value parameter : block.parameters) define(parameter, block);
    PrimVerifier prims(graph_);
    for (const Node& node : block.nodes) {
      node_ = &node;
      checkLocation(node.location);
      forEachExpr(node, [&](const Expr& expr) { checkExpr(expr, block); });
      forEachOperand(node, [&](Value operand) { use(operand, block); });
      forEachBlock(node, [&](const Block& nested) { checkBlock(nested); });
      for (const Value result : node.results) define(result, block);
      if (const std::string problem = prims.problemOf(node); !problem.empty()) fail(problem);
    }
    if (prims.isInRegion()) fail("a branch or a loop has no end");
    node_ = outer;
    for (const Value result : block.results) use(result, block);
  }

  const Graph& graph_;
  /// For each tensor, the block that has defined it so far.
  std::vector<const Block*> owner_;
  const Node* node_ = nullptr;
};

}  // namespace

void verify(const Graph& graph) { Verifier(graph).run(); }

}  // namespace aotc::ir
