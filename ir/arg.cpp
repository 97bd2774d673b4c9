#include "ir/arg.h"

#include <bit>

#include "ir/graph.h"

namespace aotc::ir {
namespace {

template <typename A, typename F>
void walkLeaves(A& arg, const F& visitor) {
  if (auto* list = std::get_if<Arg::List>(&arg.content)) {
    for (auto& item : *list) walkLeaves(item, visitor);
  } else if (auto* record = std::get_if<Arg::Record>(&arg.content)) {
    for (auto& field : *record) walkLeaves(field.value, visitor);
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
  void addFields(const Arg::Record& record) {
    for (const NamedArg& field : record) {
      hash.add(field.name);
      add(field.value);
    }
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
  void operator()(const Arg::Record& record) {
    hash.add(std::ssize(record));
    addFields(record);
  }
  void operator()(const std::shared_ptr<const Block>& block) {
    for (const Node& node : block->nodes) hash.add(hashOf(node));
    for (const Value result : block->results) hash.add(result.id);
  }
};

}  // namespace

void forEachLeaf(Arg& arg, const std::function<void(Arg&)>& change) { walkLeaves(arg, change); }

void forEachLeaf(Arg::Record& args, const std::function<void(Arg&)>& change) {
  for (NamedArg& arg : args) walkLeaves(arg.value, change);
}

void forEachLeaf(const Arg::Record& args, const std::function<void(const Arg&)>& visitor) {
  for (const NamedArg& arg : args) walkLeaves(arg.value, visitor);
}

Hash hashOf(const Arg& arg) {
  Hash hash;
  ArgHasher{hash}.add(arg);
  return hash;
}

Hash hashOf(std::string_view op, const Arg::Record& args) {
  Hash hash;
  ArgHasher{hash.add(op)}.addFields(args);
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

}  // namespace aotc::ir
