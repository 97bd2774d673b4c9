#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "ir/subclass.h"
#include "lowering/foreign/fallback.h"
#include "lowering/ops/complex/legalize.h"
#include "lowering/ops/complex/rules.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/float8_tensors.h"
#include "lowering/ops/forms.h"
#include "lowering/ops/out_dtype.h"
#include "lowering/ops/quantization.h"
#include "lowering/ops/subclasses.h"
#include "lowering/ops/views.h"
#include "lowering/passes/autocast.h"
#include "lowering/passes/higher_order.h"
#include "lowering/passes/passes.h"
#include "lowering/refusal.h"

namespace aotc::lowering {
namespace {

/// Export has recorded a rank that the operator does not give, so a call of it would fail too.
class Misrecorded : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

class Decomposer final : BlockLowerer {
 public:
  Decomposer(Graph& graph, const foreign::Fallback& fallback, Float8Tensors& float8,
             std::set<const Node*>& declined)
      : graph_(graph), builder_(graph), fallback_(fallback), float8_(float8), declined_(declined) {
    autocasts = wasTracedUnderAutocast(graph);
  }

  /// Returns false, with the graph's nodes as they were, if it has added to those declined: their
  /// lowerings gave up midway, and have left nodes behind.
  bool run() {
    const size_t known = declined_.size();
    lowerNodes(graph_.body);
    if (declined_.size() != known) return false;
    if (!refusals_.empty()) throwRefusals();

    for (ir::Update& update : graph_.updates) update.contents = copyOf(update.contents, {}).value;
    for (Value& result : graph_.body.results) {
      const ir::Tensor traced = graph_[result];
      const Order order = traced.traced ? orderOf(traced.shape, traced.traced->strides)
                                        : rowMajor(traced.shape.size());
      result = copyOf(result, order).value;
    }
    for (const ir::Update& update : std::exchange(graph_.updates, {})) {
      builder_.write(lowered(update.input), builder_.tensor(update.contents));
    }
    graph_.body.nodes = builder_.takeNodes();
    forgetUnfinished();
    return true;
  }

 private:
  /// A value with no entry is an input, or the result of a node that was refused.
  Held held(Value value) {
    const auto found = lowered_.find(value.id);
    Tensor tensor = builder_.tensor(found == lowered_.end() ? value : found->second);
    tensor.traced = graph_[value].traced;
    const auto signs = signs_.find(value);
    return {tensor, fallback_.complexTensors().has(value),
            signs == signs_.end() ? Signs{} : signs->second};
  }

  /// For a reader that knows nothing of pending signs.
  Tensor lowered(Value value) override {
    const Held own = held(value);
    const Tensor tensor = own.resolved();
    if (own.signs != Signs{}) builder_.standIn(tensor, own.tensor, "a conjugated or negated view");
    return tensor;
  }

  Tensor copyOf(Value value, const Order& order) {
    const Held own = held(value);
    subclasses_.requirePlain(own.tensor.value);
    const auto maker = makers_.find(own.tensor.value.id);
    builder_.setLocation(maker == makers_.end() ? -1 : maker->second);
    const Tensor source = own.resolved();
    Tensor copy = builder_.stored(source.shape, order, [&](const Index& i) { return source(i); });
    graph_[copy.value].name = graph_[value].name;
    return copy;
  }

  void lowerNodes(const Block& block) {
    for (const Node& node : block.nodes) {
      builder_.setLocation(node.location);
      try {
        lowerNode(node);
        noteMaker(node);
      } catch (const Unsupported& reason) {
        refusals_[{node.op(), reason.what()}].push_back(node.location);
      }
    }
  }

  /// What a higher-order operator only passes on stays with the node inside it.
  void noteMaker(const Node& node) {
    for (const Value result : node.results) {
      const auto found = lowered_.find(result.id);
      if (found == lowered_.end()) continue;
      const auto [maker, isNew] = makers_.try_emplace(found->second.id, node.location);
      if (!isNew && !node.op().starts_with("higher_order.")) maker->second = node.location;
    }
  }

  void lowerNode(const Node& node) {
    if (node.is<prim::Assert>()) return builder_.append(node);
    if (node.op() == ir::kMakeSubclass) return subclasses_.add(node);
    if (node.op() == ir::kAccessSubclass) return accessSubclass(node);
    if (node.op() == kOutDType && !float8_.areIn(node)) {
      const Tensor result =
          lowerOutDType(builder_, node, [&](Value value) { return operandOf(node, value); });
      return define(node, node.results[0], result);
    }
    if (const std::optional<Tensors> results = lowerHigherOrder(builder_, node, *this)) {
      for (size_t i = 0; i < results->size(); ++i) define(node, node.results.at(i), (*results)[i]);
      return;
    }

    const std::optional<Form> form = declined_.contains(&node) ? std::nullopt : nativeForm(node);
    if (!fallback_.declares(node) || float8_.areIn(node)) {
      if (!form) refuse(node);
      return lowerOperator(*form);
    }
    try {
      if (form) return lowerOperator(*form);
    } catch (const Misrecorded&) {
      throw;
    } catch (const Unsupported&) {
      declined_.insert(&node);
    }
    const Tensors results =
        fallback_.call(builder_, node, [&](Value value) { return operandOf(node, value); });
    // The call has bound the node's symbols itself.
    for (size_t i = 0; i < results.size(); ++i) define({}, node.results[i], results[i]);
  }

  void accessSubclass(const Node& node) {
    const std::vector<Value> operands = operandsOf(node);
    if (operands.size() != 1 || node.results.size() != 1) throw Unsupported("it is malformed");
    if (const std::optional<Value> inner = subclasses_.access(node, lowered(operands[0]).value)) {
      define(node, node.results[0], lowered(*inner));
    }
  }

  std::optional<Form> nativeForm(const Node& node) const {
    std::optional<Form> form = formOf(graph_, node);
    if (!form || !fallback_.complexTensors().areIn(node)) return form;
    return hasComplexRule(*form->op) && !float8_.areIn(node) ? form : std::nullopt;
  }

  /// Runs the operator's lowering.
  std::vector<Held> resultsOf(const Form& form) {
    const Node& node = form.node;
    const ComplexTensors& complex = fallback_.complexTensors();
    const bool hasSigns =
        std::ranges::any_of(operandsOf(node), [&](Value x) { return signs_.contains(x); });
    if (complex.areIn(node) || needsComplexRule(*form.op) ||
        (hasSigns && hasComplexRule(*form.op) && !float8_.areIn(node))) {
      return lowerComplex(builder_, node, *form.op, complex, [&](Value value) {
        const Held operand = held(value);
        subclasses_.requirePlain(operand.tensor.value);
        return autocasts && !operand.isComplex ? Held{operandOf(node, value)} : operand;
      });
    }
    const Node retyped = float8_.retyped(node);
    const Call call(builder_, retyped, form.op->parameters,
                    [&](Value value) { return operandOf(node, value); });
    std::vector<Held> results;
    for (const Tensor& result : form.op->lower(call).tensors) results.push_back({result});
    return results;
  }

  void lowerOperator(const Form& form) {
    const Node& node = form.node;
    const std::vector<Parameter>& parameters = form.op->parameters;
    for (const ir::NamedArg& arg : node.aten().args) {
      if (std::ranges::find(parameters, arg.name, &Parameter::name) == parameters.end()) {
        throw Unsupported("its argument '{}' is not known", arg.name);
      }
    }
    if (form.changesView && isInput(node.aten().args.at(0).value.get<Value>())) {
      throw Unsupported("it would change the shape or the strides of an input");
    }
    const auto firstNew = std::ssize(graph_.tensors);
    std::vector<Held> results = resultsOf(form);
    if (results.size() != node.results.size()) {
      throw Unsupported("export recorded {} results, where aotc makes {}", node.results.size(),
                        results.size());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      Tensor& result = results[i].tensor;
      if (float8_.areComputedBy(node)) result = float8_.rounded(node.results[i], result);
      const ir::Tensor& traced = graph_[node.results[i]];
      // What is stored to a target may yet be broadcast or converted.
      const bool isFinal = i >= form.targets.size() ||
                           (result.shape == traced.shape && result.dtype == traced.dtype);
      if (isFinal && !result.number && result.value.id >= firstNew && results[i].signs == Signs{})
        graph_[result.value].imported = node.results[i].id;
    }
    // One result may be a view of the target of another.
    for (size_t i = 0; i < results.size() && form.targets.size() > 1; ++i) {
      results[i].tensor = clone(results[i].tensor);
    }
    for (size_t i = 0; i < form.targets.size(); ++i) {
      Held& result = results.at(i);
      result = result.storedWith(held(form.targets[i]).signs);
      result.tensor = store(result.tensor, form.targets[i], Shape(graph_[node.results[i]].shape));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      define(node, node.results[i], results[i].tensor);
      if (results[i].signs != Signs{}) signs_[node.results[i]] = results[i].signs;
    }
  }

  /// A lowering that writes to a tensor of its own may return it, or a view of it. That does not
  /// equal the operator's result until after those writes.
  void forgetUnfinished() {
    std::vector<int> madeAt(graph_.tensors.size(), -1);
    std::set<int> writers;
    for (const Node& node : graph_.body.nodes) {
      for (const Value result : node.results) madeAt[result.id] = node.location;
      if (!node.is<prim::Write>()) continue;
      const Value root = builder_.rootOf(builder_.tensor(node.as<prim::Write>().target));
      if (madeAt[root.id] == node.location) writers.insert(node.location);
    }
    for (size_t id = 0; id < madeAt.size(); ++id) {
      if (writers.contains(madeAt[id])) graph_.tensors[id].imported = -1;
    }
  }

  bool isInput(Value value) const {
    return std::ranges::find(graph_.body.parameters, value) != graph_.body.parameters.end();
  }

  /// Writes the result of an in-place or `out=` form, after which its target has `shape`.
  Tensor store(const Tensor& result, Value value, const Shape& shape) {
    Tensor target = held(value).tensor;
    if (target.shape == shape) {
      if (result.value != target.value) builder_.write(target, result);
      return target;
    }
    if (isInput(value) || target.numel() != 0) throw Unsupported("it would resize its output");
    return clone(convert(result, target.dtype));
  }

  /// What a refused node contains is reported along with it.
  [[noreturn]] void refuse(const Node& node) {
    forEachBlock(node, [&](const Block& block) { lowerNodes(block); });
    std::string reason = fallback_.problemOf(node);
    if (reason.empty() && fallback_.complexTensors().areIn(node))
      reason = "it is not compiled for complex numbers";
    if (reason.empty()) reason = whyPackingIsRefused(node.op());
    if (reason.empty() && float8_.areIn(node))
      reason = "it has float8, which cannot be passed to torch";
    throw Unsupported("{}", reason);
  }

  Tensors inlined(const Block& block, const Tensors& arguments) override {
    for (size_t i = 0; i < arguments.size(); ++i)
      lowered_[block.parameters[i].id] = arguments[i].value;
    lowerNodes(block);
    Tensors results;
    for (const Value result : block.results) results.push_back(lowered(result));
    return results;
  }

  /// An operand of the node, as its operator received it.
  Tensor operandOf(const Node& node, Value value) {
    Tensor tensor = lowered(value);
    subclasses_.requirePlain(tensor.value);
    if (float8_.has(value) && float8_.areComputedBy(node)) tensor = float8_.widened(value, tensor);
    const bool eligible = autocasts && isFloat(tensor.dtype) && tensor.dtype != DType::F64;
    if (const std::optional<DType> dtype = eligible ? autocastType(graph_, node) : std::nullopt) {
      tensor = convert(tensor, *dtype);
      tensor.traced = graph_[value].traced;
    }
    return tensor;
  }

  /// Export simplifies sizes as if none were 0 or 1, and later nodes quote its forms. So its form
  /// is adopted, and checked against ours wherever the two are not the same.
  void define(const Node& node, Value value, Tensor result) {
    const ir::Tensor traced = graph_[value];
    if (result.shape.size() != traced.shape.size()) {
      throw Misrecorded("export recorded rank {}, where aotc makes rank {}", traced.shape.size(),
                        result.rank());
    }
    if (result.dtype != traced.dtype) {
      throw Unsupported("export recorded {}, where aotc makes {}", name(traced.dtype),
                        name(result.dtype));
    }
    for (int d = 0; d < result.rank(); ++d) {
      const Sym& size = traced.shape[d];
      if (size == result.shape[d]) continue;
      // Several results may have one size.
      if (std::ranges::find(node.binds, size) != node.binds.end() &&
          bound_.emplace(node.results[0], size.str()).second) {
        builder_.bind(size, builder_.number(indexValue(result.shape[d])));
      }
      builder_.require(equal(result.shape[d], size),
                       "a size is {0} where export assumed {1}; export again at these sizes",
                       result.shape[d], size);
    }
    if (result.shape != traced.shape || result.number) {
      result = builder_.view(result, traced.shape, [](const Index& i) { return i; });
    }
    ir::Tensor& stored = graph_[result.value];
    if (!stored.traced) {
      stored.name = traced.name;
      stored.traced = traced.traced;
    } else if (traced.traced && traced.traced->strides == stored.traced->strides) {
      // Where an operator returns a module's plain attribute itself, export records no offset.
      graph_[value].traced = stored.traced;
    }
    lowered_[value.id] = result.value;
  }

  [[noreturn]] void throwRefusals() const {
    constexpr size_t kMostLines = 5;
    std::string text = "the model uses operators that aotc cannot compile:";
    std::vector<Refusal> all;
    for (const auto& [what, locations] : refusals_) {
      text += fmt::format("\n  {}{}{}", what.first, what.second.empty() ? "" : ": ", what.second);
      std::vector<std::string> lines;
      for (const int location : locations) {
        std::string line = graph_.source(location);
        if (!line.empty() && std::ranges::find(lines, line) == lines.end()) lines.push_back(line);
      }
      for (size_t i = 0; i < std::min(lines.size(), kMostLines); ++i)
        text += "\n    at " + lines[i];
      if (lines.size() > kMostLines) {
        text += fmt::format("\n    and {} more lines", lines.size() - kMostLines);
      }
      all.push_back({what.first, what.second, std::move(lines)});
    }
    text += fmt::format(
        "\n  help: {}rewrite these with the operators that `aotc ops` lists, then export again",
        fallback_.wasAsked() ? "" : "pass --allow-fallback to call them through torch, or ");
    throw Refused(text, std::move(all));
  }

  Graph& graph_;
  Builder builder_;
  const foreign::Fallback& fallback_;
  Float8Tensors& float8_;
  Subclasses subclasses_;
  /// The nodes whose operators are in the table, but refuse their arguments.
  std::set<const Node*>& declined_;
  std::unordered_map<int, Value> lowered_;
  /// Of the imported values that have any pending.
  std::map<Value, Signs> signs_;
  /// By the id of a lowered value, the location of the last node that gave it.
  std::unordered_map<int, int> makers_;
  /// The sizes that have been bound, each with its node's first result.
  std::set<std::pair<Value, std::string>> bound_;
  /// Locations, by operator and reason.
  std::map<std::pair<std::string, std::string>, std::vector<int>> refusals_;
};

}  // namespace

void decompose(Graph& graph) {
  const foreign::Fallback fallback(graph);
  Float8Tensors float8(graph);
  const size_t tensors = graph.tensors.size();
  const size_t locations = graph.locations.size();
  std::set<const Node*> declined;
  while (!Decomposer(graph, fallback, float8, declined).run()) {
    graph.tensors.resize(tensors);
    graph.locations.resize(locations);
  }
}

}  // namespace aotc::lowering
