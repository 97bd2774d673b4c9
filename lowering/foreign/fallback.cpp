#include "lowering/foreign/fallback.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/complex.h"
#include "ir/float8.h"
#include "lowering/foreign/call.h"
#include "lowering/foreign/wrappers.h"

namespace aotc::lowering::foreign {
namespace {

bool isAmong(const Sym& x, const std::vector<Sym>& all) { return std::ranges::count(all, x) > 0; }

std::vector<Sym> symbolsIn(const std::vector<Sym>& numbers) {
  std::vector<Sym> symbols;
  for (const Sym& number : numbers) collectSymbols(number, symbols);
  return symbols;
}

std::optional<DType> numberType(const Slot& slot) {
  if (slot.isList) return std::nullopt;
  if (slot.type == "int" || slot.type == "SymInt") return DType::I64;
  if (slot.type == "bool" || slot.type == "SymBool") return DType::Bool;
  if (slot.type == "float" || slot.type == "SymFloat") return DType::F64;
  return std::nullopt;
}

class CallBuilder {
 public:
  CallBuilder(Builder& builder, const Node& node, const Schema& schema,
              const ComplexTensors& complex, const std::function<Tensor(Value)>& operandOf)
      : builder_(builder),
        graph_(builder.graph()),
        node_(node),
        schema_(schema),
        complex_(complex),
        operandOf_(operandOf),
        isTorchs_(node.op().starts_with("aten.") || node.op().starts_with("prims.")),
        // torch's own operators take any strides, and their traced results are only predictions.
        call_{.schema = schema.line(),
              .layout = isTorchs_ ? Layout::Exact : schema.layout,
              .checksStrides = !isTorchs_} {}

  Tensors run() {
    if (schema_.hasTag("inplace_view")) {
      throw Unsupported("it would change the shape or the storage of a tensor");
    }
    for (const ir::NamedArg& arg : node_.aten().args) {
      if (std::ranges::count(schema_.parameters, arg.name, &Slot::name) == 0) {
        throw Unsupported("its schema, {}, has no parameter '{}'", schema_.text, arg.name);
      }
    }
    matchResults();
    for (const Slot& parameter : schema_.parameters) addArgument(parameter);
    for (size_t i = 0; i < node_.results.size(); ++i) addResult(i);
    addNumbers();

    // A location of its own tells the copies that are made for it from all others.
    made_.location = static_cast<int>(graph_.locations.size());
    graph_.locations.push_back(node_.location < 0 ? ir::Location{}
                                                  : graph_.locations[node_.location]);
    graph_.locations.back().original = node_.location;
    made_.prim = call_;
    builder_.append(made_);
    Tensors results;
    for (size_t i = 0, next = 0; i < node_.results.size(); ++i) {
      const bool isNew = call_.results[i].kind == Result::Kind::Tensor;
      results.push_back(isNew ? viewOf(i, made_.results[next++]) : aliased(i).at(0));
    }
    return results;
  }

 private:
  /// Finds the schema's result for each of the node's, which are flattened and leave out None.
  void matchResults() {
    std::vector<const Slot*> slots;
    for (const Slot& result : schema_.results) {
      if (result.type == "Tensor") {
        slots.push_back(&result);
      } else if (!numberType(result)) {
        throw Unsupported("it returns a {}{}", result.type, result.isList ? "[]" : "");
      }
    }
    const auto isList = [](const Slot* slot) { return slot->isList; };
    const auto isAlias = [](const Slot* slot) { return slot->alias.has_value(); };
    const bool hasLists = std::ranges::any_of(slots, isList);
    if (!hasLists && slots.size() < node_.results.size()) {
      throw Unsupported("export recorded {} tensors, where its schema returns {}",
                        node_.results.size(), slots.size());
    }
    if (std::ranges::none_of(slots, isAlias)) {
      slots_.resize(node_.results.size());
    } else if (!hasLists && slots.size() == node_.results.size()) {
      slots_ = slots;
    } else if (slots.size() == 1 && !slots[0]->isWritten) {
      slots_.assign(node_.results.size(), slots[0]);
    } else {
      throw Unsupported("its results alias its arguments in a way that cannot be followed");
    }
  }

  /// The arguments whose memory a result may share.
  Tensors aliased(size_t result) const {
    if (slots_[result] == nullptr || !slots_[result]->alias) return {};
    const auto found = aliases_.find(*slots_[result]->alias);
    if (found == aliases_.end()) throw Unsupported("a result is an alias of no argument");
    return found->second;
  }

  /// ATen's batch norms update their statistics, though their schemas do not say so.
  bool writes(const Slot& parameter) const {
    if (parameter.isWritten) return true;
    if (!isTorchs_ || !parameter.name.starts_with("running_") ||
        node_.op().find("backward") != std::string::npos ||
        node_.op().find("_no_") != std::string::npos ||
        node_.op().find("_functional") != std::string::npos) {
      return false;
    }
    const Arg* trains = node_.aten().find(
        node_.aten().find("training") != nullptr ? "training" : "use_input_stats");
    return trains == nullptr || trains->getIf<bool>() == nullptr || trains->get<bool>();
  }

  void addArgument(const Slot& parameter) {
    std::optional<Arg> arg;
    try {
      arg = node_.aten().find(parameter.name) != nullptr ? node_.aten().arg(parameter.name)
                                                         : defaultOf(parameter);
    } catch (const UserError& error) {
      throw Unsupported("{}", error.what());
    }
    if (!arg) throw Unsupported("the argument '{}' is missing", parameter.name);
    if (const auto* dtype = arg->getIf<DType>(); dtype != nullptr && ir::isFloat8(*dtype)) {
      throw Unsupported("'{}' is a float8 dtype, which cannot be passed to torch", parameter.name);
    }
    if (parameter.length > 0 && !arg->isNone() && arg->getIf<Arg::List>() == nullptr) {
      arg = Arg{Arg::List(parameter.length, *arg)};
    }
    call_.arguments.push_back(converted(parameter, *arg));
  }

  Arg converted(const Slot& parameter, const Arg& arg) {
    if (complexOf(arg)) return arg;
    if (const auto* list = arg.getIf<Arg::List>()) {
      Arg::List items;
      for (const Arg& item : *list) items.push_back(converted(parameter, item));
      return {std::move(items)};
    }
    if (const auto* value = arg.getIf<Value>()) return addOperand(parameter, *value);
    if (arg.getIf<std::shared_ptr<const Block>>() != nullptr) throw Unsupported("it takes a graph");
    if (const auto* number = arg.getIf<Sym>(); number != nullptr && parameter.type == "float") {
      return {ir::SymFloat{apply(ir::AtomKind::ToFloat, {*number})}};
    }
    return arg;
  }

  Arg addOperand(const Slot& parameter, Value value) {
    Tensor tensor = operandOf_(value);
    const bool isWritten = writes(parameter);
    if (isWritten) tensor = resized(parameter, tensor, value);
    // Tells the builder and functionalization of the write, and is then dropped.
    if (isWritten) builder_.write(tensor, tensor);
    if (parameter.alias) aliases_[*parameter.alias].push_back(tensor);
    const std::vector<Sym> strides = tensor.traced
                                         ? tensor.traced->strides
                                         : denseStrides(tensor.shape, rowMajor(tensor.rank()));
    call_.operands.push_back({{tensor.dtype, tensor.shape, strides, complex_.has(value)},
                              isWritten,
                              tensor(indexOver(tensor.shape))});
    return tensorArg();
  }

  /// An operator resizes an `out=` tensor of another shape, so it is given a new one instead.
  Tensor resized(const Slot& parameter, const Tensor& given, Value value) {
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (slots_[i] == nullptr || !slots_[i]->isWritten || slots_[i]->alias != parameter.alias)
        continue;
      const ir::Tensor traced = graph_[node_.results[i]];
      if (traced.shape == given.shape) break;
      if (given.numel() != 0 || !node_.binds.empty() ||
          std::ranges::count(graph_.body.parameters, value) > 0) {
        throw Unsupported("it would resize its output");
      }
      Tensor fresh =
          builder_.compute(traced.shape, [&](const Index&) { return constant(traced.dtype, 0); });
      fresh.traced = traced.traced;
      return fresh;
    }
    return given;
  }

  bool dependsOnData(const std::vector<Sym>& numbers) const {
    return std::ranges::any_of(symbolsIn(numbers),
                               [&](const Sym& symbol) { return isAmong(symbol, node_.binds); });
  }

  void addResult(size_t i) {
    const ir::Tensor traced = graph_[node_.results[i]];
    Result& result = call_.results.emplace_back();
    if (slots_[i] != nullptr && slots_[i]->isWritten) {
      result.kind = Result::Kind::Argument;
      return;
    }
    const std::vector<Sym> strides =
        traced.traced ? traced.traced->strides
                      : denseStrides(traced.shape, rowMajor(traced.shape.size()));
    const Order order = orderOf(traced.shape, strides);
    result = {{traced.dtype, traced.shape, strides, complex_.has(node_.results[i])}};
    for (Sym& size : result.shape) {
      if (!dependsOnData({size})) continue;
      if (!isAmong(size, node_.binds) || isAmong(size, made_.binds)) {
        size = Sym::symbol(fmt::format("f{}_{}", graph_.locations.size(), made_.binds.size()),
                           {.min = 0}, size.hint());
      }
      made_.binds.push_back(size);
    }
    const bool isDense = sameStrides(traced.shape, strides, denseStrides(traced.shape, order));
    if (dependsOnData(traced.shape) || dependsOnData(strides)) {
      // A fake implementation often does not know such strides.
      call_.checksStrides = false;
    } else if (!isDense) {
      made_.results.push_back(graph_.add(
          {.dtype = traced.dtype, .shape = {spanOf(traced.shape, strides)}, .order = {0}}));
      return;
    }
    result.strides = denseStrides(result.shape, order);
    made_.results.push_back(
        graph_.add({.dtype = traced.dtype, .shape = result.shape, .order = order}));
  }

  /// The symbols that describe no tensor are the numbers that the operator returns.
  void addNumbers() {
    std::vector<Sym> sizes;
    std::vector<Sym> layouts;
    for (const Value value : node_.results) {
      const ir::Tensor& traced = graph_[value];
      sizes = concat(sizes, traced.shape);
      if (traced.traced)
        layouts = concat(concat(layouts, traced.traced->strides), {traced.traced->offset});
    }
    std::vector<Sym> numbers;
    for (const Sym& symbol : node_.binds) {
      if (isAmong(symbol, made_.binds)) continue;
      if (isAmong(symbol, symbolsIn(sizes))) {
        throw Unsupported("{}, which depends on data, is not a size of any result", symbol.str());
      }
      if (!isAmong(symbol, symbolsIn(layouts))) numbers.push_back(symbol);
    }
    const auto count =
        std::ranges::count_if(schema_.results, [](const Slot& slot) { return !!numberType(slot); });
    if (!numbers.empty() && std::ssize(numbers) != count) {
      throw Unsupported("export recorded {} numbers, where its schema returns {}", numbers.size(),
                        count);
    }
    size_t next = 0;
    for (const Slot& slot : schema_.results) {
      if (!numberType(slot)) continue;
      Result& result =
          call_.results.emplace_back(Result{{*numberType(slot)}, Result::Kind::Number});
      if (numbers.empty()) continue;
      result.symbol = numbers[next++];
      made_.binds.push_back(*result.symbol);
    }
  }

  Tensor viewOf(size_t i, Value stored) {
    const Result& result = call_.results[i];
    Tensor tensor = builder_.tensor(stored);
    if (tensor.shape != result.shape) {
      tensor = builder_.view(tensor, result.shape,
                             [&](const Index& at) { return Index{dot(at, result.strides)}; });
    }
    // A later call may quote a stride that only this one's data gives.
    if (const std::optional<ir::Strided> traced = graph_[node_.results[i]].traced) {
      const std::vector<Sym> theirs = concat(traced->strides, {traced->offset});
      const std::vector<Sym> ours = concat(result.strides, {0});
      for (size_t d = 0; d < theirs.size(); ++d) {
        if (!isAmong(theirs[d], node_.binds) || isAmong(theirs[d], made_.binds)) continue;
        builder_.bind(theirs[d], builder_.number(indexValue(ours[d])));
        made_.binds.push_back(theirs[d]);
      }
    }
    for (const Tensor& base : aliased(i)) builder_.standIn(tensor, base, node_.op());
    return tensor;
  }

  Builder& builder_;
  Graph& graph_;
  const Node& node_;
  const Schema& schema_;
  const ComplexTensors& complex_;
  const std::function<Tensor(Value)>& operandOf_;
  bool isTorchs_;
  Call call_;
  Node made_;
  /// For each of the node's results, the schema's; all null if none is an alias.
  std::vector<const Slot*> slots_;
  std::map<std::string, Tensors> aliases_;
};

}  // namespace

Fallback::Fallback(Graph& graph) : complex_(takeDeclarations(graph)) {}

Graph& Fallback::takeDeclarations(Graph& graph) {
  for (const Node& node : graph.body.nodes) {
    const auto* declared = node.getIf<prim::Declare>();
    if (declared == nullptr) continue;
    if (declared->schema.empty()) {
      problems_.emplace(declared->op, declared->problem);
    } else {
      Schema schema = parseSchema(declared->schema);
      schemas_.emplace(std::string(schema.name), std::move(schema));
    }
  }
  std::erase_if(graph.body.nodes, [](const Node& node) { return node.is<prim::Declare>(); });
  unwrapOperators(graph, schemas_);
  return graph;
}

std::string Fallback::problemOf(const Node& node) const {
  const auto found = problems_.find(node.op());
  return found == problems_.end() ? "" : found->second;
}

Tensors Fallback::call(Builder& builder, const Node& node,
                       const std::function<Tensor(Value)>& operandOf) const {
  return CallBuilder(builder, node, schemas_.at(node.op()), complex_, operandOf).run();
}

}  // namespace aotc::lowering::foreign
