#include "ir/graph.h"

#include <algorithm>
#include <bit>

#include "ir/parsing.h"
#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

template <typename A, typename F>
void walkLeaves(A& arg, const F& visitor) {
  if (auto* list = std::get_if<Arg::List>(&arg.content)) {
    for (auto& item : *list) walkLeaves(item, visitor);
  } else {
    visitor(arg);
  }
}

struct ArgHasher {
  Hash& hash;

  void add(const Arg& arg) {
    hash.add(static_cast<int64_t>(arg.content.index()));
    std::visit(*this, arg.content);
  }
  void operator()(Arg::None /*none*/) {}
  void operator()(bool flag) { hash.add(flag ? 1 : 0); }
  void operator()(const Sym& number) { hash.add(number.hash()); }
  void operator()(double number) { hash.add(std::bit_cast<int64_t>(number)); }
  void operator()(const SymBool& flag) { hash.add(flag.condition.hash()); }
  void operator()(const SymFloat& number) { hash.add(number.bits.hash()); }
  void operator()(const std::string& text) { hash.add(text); }
  void operator()(DType dtype) { hash.add(name(dtype)); }
  void operator()(Value value) { hash.add(value.id); }
  void operator()(const Expr& expr) { hash.add(expr.hash()); }
  void operator()(const Arg::List& list) {
    hash.add(std::ssize(list));
    for (const Arg& item : list) add(item);
  }
  void operator()(const std::shared_ptr<const Block>& block) {
    for (const Node& node : block->nodes) hash.add(hashOf(node));
    for (const Value result : block->results) hash.add(result.id);
  }
};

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

const Arg* Node::find(std::string_view name) const {
  const auto found = std::ranges::find(args, name, &NamedArg::name);
  return found == args.end() ? nullptr : &found->value;
}

const Arg& Node::arg(std::string_view name) const {
  const Arg* found = find(name);
  if (found == nullptr) throw InternalError("{} has no argument '{}'", op, name);
  return *found;
}

void Node::set(std::string_view name, Arg value) {
  const auto found = std::ranges::find(args, name, &NamedArg::name);
  if (found == args.end()) {
    args.push_back({std::string(name), std::move(value)});
  } else {
    found->value = std::move(value);
  }
}

Value Graph::add(Tensor tensor) {
  tensors.push_back(std::move(tensor));
  return {static_cast<int>(tensors.size()) - 1};
}

std::string Graph::source(int location) const {
  return location < 0 ? "" : locations.at(location).summary();
}

void forEachLeaf(Node& node, const std::function<void(Arg&)>& change) {
  for (NamedArg& arg : node.args) walkLeaves(arg.value, change);
}

void forEachLeaf(const Node& node, const std::function<void(const Arg&)>& visitor) {
  for (const NamedArg& arg : node.args) walkLeaves(arg.value, visitor);
}

void forEachOperand(const Node& node, const std::function<void(Value)>& visitor) {
  forEachLeaf(node, [&](const Arg& arg) {
    if (const auto* value = arg.getIf<Value>()) visitor(*value);
    if (const auto* expr = arg.getIf<Expr>()) {
      visit(*expr, [&](const Expr& x) {
        if (x->op == Op::Load) visitor(x->source);
      });
    }
  });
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
  forEachLeaf(node, [&](Arg& arg) {
    if (const auto* value = arg.getIf<Value>()) {
      arg.content = replacement(*value);
    } else if (const auto* expr = arg.getIf<Expr>()) {
      arg.content = rewrite(*expr, loads);
    }
  });
}

Hash hashOf(const Node& node) {
  Hash hash;
  hash.add(node.op);
  for (const NamedArg& arg : node.args) ArgHasher{hash.add(arg.name)}.add(arg.value);
  return hash;
}

Arg listOf(const std::vector<Sym>& numbers) {
  Arg::List list;
  for (const Sym& number : numbers) list.push_back({number});
  return {std::move(list)};
}

std::vector<Sym> symsOf(const Arg& list) {
  std::vector<Sym> numbers;
  for (const Arg& item : list.get<Arg::List>()) numbers.push_back(item.get<Sym>());
  return numbers;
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
