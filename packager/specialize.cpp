#include "packager/specialize.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/compiler_error.h"

namespace aotc::packager {
namespace {

using ir::Sym;

/// A size that was asked for.
struct Equation {
  std::string what;
  Sym size;
  int64_t value;
};

class Substitution {
 public:
  Sym operator()(const Sym& x) const {
    return x.rewrite([this](const ir::Atom& atom) -> std::optional<Sym> {
      const auto found = values_.find(atom.hash);
      if (found == values_.end()) return std::nullopt;
      return found->second;
    });
  }

  /// False if that has to wait for other symbols.
  bool solve(const Equation& equation) {
    const Sym size = (*this)(equation.size);
    const auto refuse = [&](const std::string& why) {
      throw UserError("{} cannot be {}: {}", equation.what, equation.value, why);
    };
    if (size.constant()) {
      if (size == equation.value) return true;
      refuse(equation.size.constant() ? fmt::format("it was exported as {}", size.str())
                                      : fmt::format("the other sizes make it {}", size.str()));
    }
    if (size.terms().size() != 1 || size.terms()[0].factors.size() != 1) return false;
    const ir::Atom& symbol = *size.terms()[0].factors[0];
    if (symbol.kind != ir::AtomKind::Symbol) return false;
    const auto [least, most] = size.bounds();
    if (equation.value < least) refuse(fmt::format("it must be at least {}", least));
    if (equation.value > most) refuse(fmt::format("it must be at most {}", most));
    const int64_t multiple = equation.value - size.constantTerm();
    if (multiple % size.terms()[0].coefficient != 0) refuse("it was exported as " + size.str());
    values_[symbol.hash] = multiple / size.terms()[0].coefficient;
    return true;
  }

  void apply(ir::Block& block) const {
    const auto applyToCopy = [this](std::shared_ptr<const ir::Block>& nested) {
      auto copy = std::make_shared<ir::Block>(*nested);
      apply(*copy);
      nested = std::move(copy);
    };
    for (ir::Node& node : block.nodes) {
      visitFields(node.prim, {.size = [this](Sym& x) { x = (*this)(x); }, .block = applyToCopy});
    }
  }

  void apply(ir::Tensor& tensor) const {
    std::ranges::transform(tensor.shape, tensor.shape.begin(), std::cref(*this));
    if (!tensor.traced) return;
    std::vector<Sym>& strides = tensor.traced->strides;
    std::ranges::transform(strides, strides.begin(), std::cref(*this));
    tensor.traced->offset = (*this)(tensor.traced->offset);
  }

 private:
  std::map<ir::Hash, int64_t> values_;
};

const ir::Shape& shapeOfInput(const ir::Graph& graph, const std::string& name) {
  std::vector<std::string> names;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (graph.inputs[i].role != ir::Role::Argument || graph.inputs[i].scalar) continue;
    if (graph.inputs[i].name == name) return graph[graph.body.parameters[i]].shape;
    names.push_back("'" + graph.inputs[i].name + "'");
  }
  throw UserError("there is no tensor input '{}'; the inputs are {}", name, fmt::join(names, ", "));
}

std::vector<Equation> equationsOf(const ir::Graph& graph, const Bundle::Sizes& sizes) {
  std::vector<Equation> equations;
  for (const auto& [name, values] : sizes.shapes) {
    const ir::Shape& shape = shapeOfInput(graph, name);
    if (shape.size() != values.size()) {
      throw UserError("input '{}' has {} dimensions, not {}", name, shape.size(), values.size());
    }
    for (size_t d = 0; d < shape.size(); ++d) {
      if (values[d] == -1) continue;
      equations.push_back(
          {fmt::format("dimension {} of input '{}'", d, name), shape[d], values[d]});
    }
  }
  return equations;
}

std::optional<ir::prim::Assert> asAssertion(const ir::Node& node) {
  if (const auto* check = node.getIf<ir::prim::Assert>()) return *check;
  if (node.op() != "aten._assert_scalar.default") return std::nullopt;
  const auto* holds = node.aten().arg("self").getIf<ir::SymBool>();
  if (holds == nullptr) return std::nullopt;
  return ir::prim::Assert{holds->condition, node.aten().arg("assert_msg").get<std::string>()};
}

}  // namespace

ir::Graph specialize(ir::Graph graph, const Bundle::Sizes& sizes) {
  std::vector<Equation> pending = equationsOf(graph, sizes);
  Substitution substitution;
  while (!pending.empty()) {
    if (std::erase_if(pending, [&](const Equation& e) { return substitution.solve(e); }) > 0)
      continue;
    throw UserError("{} is {}\n  help: also give the sizes that it follows from", pending[0].what,
                    pending[0].size.str());
  }
  for (ir::Tensor& tensor : graph.tensors) substitution.apply(tensor);
  for (ir::Input& input : graph.inputs) {
    if (input.scalar) input.scalar = substitution(*input.scalar);
  }
  substitution.apply(graph.body);
  for (const ir::Node& node : graph.body.nodes) {
    const std::optional<ir::prim::Assert> check = asAssertion(node);
    if (check && check->condition == 0) {
      throw UserError("the model does not take these sizes: {}", check->message);
    }
  }
  return graph;
}

}  // namespace aotc::packager
