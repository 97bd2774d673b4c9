#include "lowering/foreign/wrappers.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "lowering/indexing.h"
#include "lowering/ops/table.h"

namespace aotc::lowering::foreign {
namespace {

class Unwrapper {
 public:
  Unwrapper(Graph& graph, const Schemas& schemas) : graph_(graph), schemas_(schemas) {}

  std::vector<Node> run(std::vector<Node> nodes) {
    for (Node& node : nodes) {
      visitFields(node.prim, {.block = [&](std::shared_ptr<const Block>& nested) {
                    Block block = *nested;
                    block.nodes = Unwrapper(graph_, schemas_).run(std::move(block.nodes));
                    nested = std::make_shared<const Block>(std::move(block));
                  }});
      location_ = node.location;
      wrapper_ = node.op();
      if (wrapper_ == "higher_order.with_effects") dropToken(node);
      if (node.op() == "higher_order.auto_functionalized") {
        unwrapFirstVersion(std::move(node));
      } else if (node.op() == "higher_order.auto_functionalized_v2") {
        unwrapSecondVersion(std::move(node));
      } else {
        nodes_.push_back(std::move(node));
      }
    }
    return std::move(nodes_);
  }

 private:
  [[noreturn]] void refuse() const {
    throw OperatorError(wrapper_, "{} has arguments or results that aotc does not expect\n  at {}",
                        wrapper_, graph_.source(location_));
  }

  template <typename T>
  T expect(const std::optional<Arg>& arg) const {
    if (!arg || arg->getIf<T>() == nullptr) refuse();
    return arg->get<T>();
  }

  Value emit(std::string op, std::vector<ir::NamedArg> args, Value result) {
    nodes_.push_back({.prim = ir::AtenCall{std::move(op), std::move(args)},
                      .results = {result},
                      .location = location_});
    return result;
  }

  /// Makes the node one of the operator that is its first argument.
  void takeOperator(Node& node) const {
    if (node.aten().args.empty()) refuse();
    node.aten().op = expect<std::string>(node.aten().args[0].value);
    node.aten().args.erase(node.aten().args.begin());
  }

  static std::optional<Arg> take(Node& node, const std::string& name) {
    const auto found = std::ranges::find(node.aten().args, name, &ir::NamedArg::name);
    if (found == node.aten().args.end()) return std::nullopt;
    Arg value = std::move(found->value);
    node.aten().args.erase(found);
    return value;
  }

  std::vector<Value> takeLastResults(Node& node, size_t count) const {
    if (count > node.results.size()) refuse();
    const size_t first = node.results.size() - count;
    std::vector<Value> last = sliceOf(node.results, first, node.results.size());
    node.results.resize(first);
    return last;
  }

  void dropToken(Node& node) {
    if (node.aten().args.empty() || node.results.empty()) refuse();
    const Value token = node.results[0];
    emit("aten.empty.memory_format",
         {{"size", listOf(graph_[token].shape)}, {"dtype", {graph_[token].dtype}}}, token);
    node.results.erase(node.results.begin());
    node.aten().args.erase(node.aten().args.begin());
    takeOperator(node);

    std::vector<std::string> names;
    if (const auto schema = schemas_.find(node.op()); schema != schemas_.end()) {
      for (const Slot& parameter : schema->second.parameters) names.push_back(parameter.name);
    } else if (const Operator* native = operatorTable().find(node.op())) {
      for (const Parameter& parameter : native->parameters) names.push_back(parameter.name);
    }
    for (size_t i = 0; i < std::min(names.size(), node.aten().args.size()); ++i) {
      if (node.aten().args[i].name.empty()) node.aten().args[i].name = names[i];
    }
  }

  /// Defines `result` as a clone of `source`, and returns an alias with the layout of `source`.
  Value cloneAs(Value source, Value result) {
    const Value copy =
        emit("aten.clone.default", {{"self", {source}}}, graph_.add(ir::Tensor(graph_[source])));
    emit("aten.alias.default", {{"self", {copy}}}, result);
    return copy;
  }

  /// Its last results are the arguments that the schema says are written, in order.
  void unwrapFirstVersion(Node node) {
    takeOperator(node);
    std::vector<Arg*> written;
    if (const auto schema = schemas_.find(node.op()); schema != schemas_.end()) {
      for (const Slot& parameter : schema->second.parameters) {
        const auto given = std::ranges::find(node.aten().args, parameter.name, &ir::NamedArg::name);
        if (!parameter.isWritten || given == node.aten().args.end()) continue;
        if (given->value.getIf<Value>() != nullptr) written.push_back(&given->value);
        if (auto* items = std::get_if<Arg::List>(&given->value.content)) {
          for (Arg& item : *items) {
            if (item.getIf<Value>() != nullptr) written.push_back(&item);
          }
        }
      }
    }
    const std::vector<Value> results = takeLastResults(node, written.size());
    for (size_t i = 0; i < written.size(); ++i) {
      written[i]->content = cloneAs(written[i]->get<Value>(), results[i]);
    }
    nodes_.push_back(std::move(node));
  }

  /// Its last results are `_all_bases`, and each written argument is described as a view of one.
  void unwrapSecondVersion(Node node) {
    takeOperator(node);
    take(node, "_op_schema");
    const auto given = expect<Arg::List>(take(node, "_all_bases"));
    std::vector<Value> bases = takeLastResults(node, given.size());
    for (size_t i = 0; i < bases.size(); ++i) bases[i] = cloneAs(expect<Value>(given[i]), bases[i]);

    for (const std::string& name : namesEndingIn(node, "_length")) {
      const Arg length = take(node, fmt::format("_{}_length", name)).value();
      if (length.isNone()) {
        node.aten().set(name, {});
        continue;
      }
      Arg::List items;
      for (int64_t i = 0; i < expect<Sym>(length).hint(); ++i) {
        items.push_back(takeView(node, fmt::format("_{}_{}", name, i), bases));
      }
      node.aten().set(name, {std::move(items)});
    }
    for (const std::string& name : namesEndingIn(node, "_base_index")) {
      node.aten().set(name, takeView(node, "_" + name, bases));
    }
    nodes_.push_back(std::move(node));
  }

  /// Each NAME of an argument called _NAME + `suffix`.
  static std::vector<std::string> namesEndingIn(const Node& node, std::string_view suffix) {
    std::vector<std::string> names;
    for (const ir::NamedArg& arg : node.aten().args) {
      if (arg.name.starts_with('_') && arg.name.ends_with(suffix) && arg.name != suffix) {
        names.push_back(arg.name.substr(1, arg.name.size() - suffix.size() - 1));
      }
    }
    return names;
  }

  Arg takeView(Node& node, const std::string& prefix, const std::vector<Value>& bases) {
    const std::optional<Arg> index = take(node, prefix + "_base_index");
    if (index && index->isNone()) return {};
    const auto position = static_cast<size_t>(expect<Sym>(index).hint());
    if (position >= bases.size()) refuse();
    const Value base = bases[position];
    ir::Tensor view = graph_[base];
    ir::Strided& layout = view.traced.value();
    take(node, prefix + "_alias");

    if (const std::optional<Arg> dim = take(node, prefix + "_slice_dim")) {
      const auto d = static_cast<size_t>(expect<Sym>(dim).hint());
      if (d >= view.shape.size()) refuse();
      const Sym start = expect<Sym>(take(node, prefix + "_slice_start"));
      view.shape[d] = expect<Sym>(take(node, prefix + "_slice_end")) - start;
      layout.offset = layout.offset + start * layout.strides[d];
      return {
          emit("aten.narrow.default",
               {{"self", {base}}, {"dim", *dim}, {"start", {start}}, {"length", {view.shape[d]}}},
               graph_.add(view))};
    }
    const std::optional<Arg> offset = take(node, prefix + "_storage_offset");
    if (!offset) return {base};
    const auto numbers = [&](const char* field) {
      std::vector<Sym> all;
      for (const Arg& item : expect<Arg::List>(take(node, prefix + field)))
        all.push_back(expect<Sym>(item));
      return all;
    };
    view.shape = numbers("_size");
    layout = {numbers("_stride"), expect<Sym>(offset)};
    if (view.shape.size() != layout.strides.size()) refuse();
    return {emit("aten.as_strided.default",
                 {{"self", {base}},
                  {"size", listOf(view.shape)},
                  {"stride", listOf(layout.strides)},
                  {"storage_offset", *offset}},
                 graph_.add(view))};
  }

  Graph& graph_;
  const Schemas& schemas_;
  std::vector<Node> nodes_;
  std::string wrapper_;
  int location_ = -1;
};

}  // namespace

void unwrapOperators(Graph& graph, const Schemas& schemas) {
  graph.body.nodes = Unwrapper(graph, schemas).run(std::move(graph.body.nodes));
}

}  // namespace aotc::lowering::foreign
