#include "diagnostics/input_shapes.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "ir/lexer.h"
#include "ir/text.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics {
namespace {

using ir::Sym;

Sym parseSize(std::string_view expression) {
  std::set<std::string_view> names;
  for (ir::Lexer lexer(expression); lexer.peek().kind != ir::Token::Kind::End; lexer.next()) {
    if (lexer.peek().kind == ir::Token::Kind::Word && !lexer.sees("(", 1)) {
      names.insert(lexer.peek().text);
    }
  }
  std::string text;
  for (const std::string_view name : names) text += fmt::format("symbol {}\n", name);
  const ir::Graph graph =
      ir::parse(fmt::format("{}argument %x: f32[{}]\nreturn", text, expression));
  return graph.tensors.at(0).shape.at(0);
}

struct Equation {
  Sym expression;
  int64_t size;
  /// Such as "dimension 1 of 'mask'".
  std::string origin;
};

struct Solved {
  int64_t value;
  std::string origin;
};

class Symbols {
 public:
  Sym substituted(const Sym& expression) const {
    return expression.rewrite([&](const ir::Atom& atom) {
      const auto found = known_.find(atom.name);
      return found != known_.end() ? std::optional<Sym>(found->second.value) : std::nullopt;
    });
  }

  /// Solves each equation that is linear in its only unknown, rounding down, until none is left.
  void solve(const std::vector<Equation>& equations) {
    for (bool progress = true; std::exchange(progress, false);) {
      for (const Equation& equation : equations) {
        const Sym rest = substituted(equation.expression);
        if (rest.terms().size() != 1) continue;
        const ir::Term& term = rest.terms()[0];
        if (term.factors.size() != 1 || term.factors[0]->kind != ir::AtomKind::Symbol) continue;
        const Sym value = floorDiv(Sym(equation.size) - rest.constantTerm(), term.coefficient);
        known_[term.factors[0]->name] = {value.hint(), equation.origin};
        progress = true;
      }
    }
  }

  /// Takes from `example` what the equations leave open.
  void solve(const std::vector<Equation>& equations, const Symbols& example) {
    solve(equations);
    for (const auto& [name, solved] : example.known_) {
      if (known_.emplace(name, Solved{solved.value, "the example"}).second) solve(equations);
    }
  }

  void check(const Equation& equation) const {
    const std::optional<int64_t> size = substituted(equation.expression).constant();
    if (!size || *size == equation.size) return;
    std::string reasons;
    equation.expression.visit([&](const auto& atom) {
      const auto found = known_.find(atom->name);
      if (found == known_.end() || found->second.origin == equation.origin) return;
      reasons +=
          fmt::format("; {} makes {} = {}", found->second.origin, atom->name, found->second.value);
    });
    throw UserError("{} is {}, but must be {}{}", equation.origin, equation.size,
                    equation.expression.str(), reasons);
  }

 private:
  std::map<std::string, Solved> known_;
};

}  // namespace

std::vector<Sizes> completeShapes(std::span<const loader::Port> ports,
                                  const std::vector<std::optional<Sizes>>& chosen) {
  std::vector<ir::Shape> symbolic(ports.size());
  std::vector<Equation> examples;
  std::vector<Equation> wanted;
  for (size_t i = 0; i < ports.size(); ++i) {
    const loader::Port& port = ports[i];
    for (int d = 0; d < port.ndim; ++d) {
      const bool isFixed = port.expression(d).empty();
      const Sym& size =
          symbolic[i].emplace_back(isFixed ? port.min_shape[d] : parseSize(port.expression(d)));
      const std::string origin = fmt::format("dimension {} of '{}'", d, port.name);
      examples.push_back({size, port.example_shape[d], origin});
      if (chosen[i]) wanted.push_back({size, chosen[i]->at(d), origin});
    }
  }
  Symbols example;
  example.solve(examples);
  Symbols symbols;
  symbols.solve(wanted, example);
  for (const Equation& equation : wanted) symbols.check(equation);

  std::vector<Sizes> shapes;
  for (size_t i = 0; i < ports.size(); ++i) {
    Sizes& shape = shapes.emplace_back(chosen[i].value_or(Sizes()));
    for (size_t d = shape.size(); d < symbolic[i].size(); ++d) {
      const std::optional<int64_t> size = symbols.substituted(symbolic[i][d]).constant();
      shape.push_back(size.value_or(ports[i].example_shape[d]));
    }
  }
  return shapes;
}

std::vector<std::string> evaluateSizes(std::vector<std::string> expressions,
                                       std::span<const loader::Port> ports,
                                       const std::vector<Sizes>& shapes) {
  std::vector<Equation> equations;
  for (size_t i = 0; i < ports.size(); ++i) {
    for (int d = 0; d < ports[i].ndim; ++d) {
      if (!ports[i].expression(d).empty())
        equations.push_back({parseSize(ports[i].expression(d)), shapes.at(i).at(d)});
    }
  }
  Symbols symbols;
  symbols.solve(equations);
  for (std::string& expression : expressions) {
    try {
      if (const auto size = symbols.substituted(parseSize(expression)).constant())
        expression = std::to_string(*size);
    } catch (const UserError&) {
      continue;  // A later release may have written it.
    }
  }
  return expressions;
}

}  // namespace aotc::diagnostics
