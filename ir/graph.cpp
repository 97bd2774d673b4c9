#include "ir/graph.h"

#include <algorithm>

#include "ir/parsing.h"
#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

/// For visitors that change nothing.
void readFields(const Node& node, const FieldVisitor& visitor) {
  visitFields(const_cast<Prim&>(node.prim), visitor);
}

}  // namespace

std::string Location::summary() const {
  constexpr std::string_view kStart = "File \"";
  constexpr std::string_view kMiddle = "\", line ";
  std::string best;
  bool bestIsUsers = false;
  for (std::string_view rest = stackTrace; !rest.empty();) {
    const std::string_view frame = takeLine(rest);
    const size_t middle = frame.find(kMiddle);
    if (!frame.starts_with(kStart) || middle == std::string_view::npos) continue;
    const std::string_view path = frame.substr(kStart.size(), middle - kStart.size());
    const bool isUsers = !path.starts_with("torch/") && !path.starts_with("<eval_with_key>") &&
                         path.find("-packages/torch/") == std::string_view::npos;
    if (bestIsUsers && !isUsers) continue;
    const std::string_view line = frame.substr(middle + kMiddle.size());
    best = fmt::format("{}:{}", path.substr(path.rfind('/') + 1), line.substr(0, line.find(',')));
    std::string_view next = rest;
    const std::string_view code = takeLine(next);
    if (!code.empty() && !code.starts_with(kStart)) best += fmt::format(": {}", code);
    bestIsUsers = isUsers;
  }
  if (!best.empty()) return best;
  return modulePath.empty() ? node : modulePath;
}

void Node::throwWrongKind() const { throw InternalError("{} is not expected here", op()); }

Value Graph::add(Tensor tensor) {
  tensors.push_back(std::move(tensor));
  return {static_cast<int>(tensors.size()) - 1};
}

std::string Graph::source(int location) const {
  return location < 0 ? "" : locations.at(location).summary();
}

void forEachExpr(const Node& node, const std::function<void(const Expr&)>& visitor) {
  readFields(node, {.expr = std::cref(visitor)});
}

void forEachSize(const Node& node, const std::function<void(const Sym&)>& visitor) {
  const auto visitIndices = [&](const Expr& root) {
    if (!root->hasSymbols) return;
    visit(root, [&](const Expr& x) { std::ranges::for_each(x->indices, std::cref(visitor)); });
  };
  readFields(node, {.expr = visitIndices, .size = std::cref(visitor)});
}

void forEachBlock(const Node& node, const std::function<void(const Block&)>& visitor) {
  readFields(node, {.block = [&](const auto& block) { visitor(*block); }});
}

void forEachOperand(const Node& node, const std::function<void(Value)>& visitor) {
  const auto visitLoads = [&](const Expr& root) {
    if (root->sources) std::ranges::for_each(*root->sources, std::cref(visitor));
  };
  readFields(node, {.tensor = std::cref(visitor), .expr = visitLoads});
}

std::vector<Value> operandsOf(const Node& node) {
  std::vector<Value> operands;
  forEachOperand(node, [&](Value value) {
    if (std::ranges::find(operands, value) == operands.end()) operands.push_back(value);
  });
  return operands;
}

void replaceOperands(Node& node, const std::function<Value(Value)>& replacement) {
  bool changes = false;
  forEachOperand(node, [&](Value value) { changes = changes || replacement(value) != value; });
  if (!changes) return;
  const Rewrite loads{.replace = [&](const Expr& x) -> std::optional<Expr> {
    if (x->op != Op::Load) return std::nullopt;
    return load(replacement(x->source), x.dtype(), x->indices);
  }};
  visitFields(node.prim, {.tensor = [&](Value& value) { value = replacement(value); },
                          .expr = [&](Expr& expr) { expr = rewrite(expr, loads); }});
}

std::set<Value> valuesRead(const Graph& graph) {
  std::set<Value> read(graph.body.results.begin(), graph.body.results.end());
  for (const Update& update : graph.updates) read.insert(update.contents);
  for (const Node& node : graph.body.nodes) {
    forEachOperand(node, [&](Value operand) { read.insert(operand); });
  }
  return read;
}

}  // namespace aotc::ir
