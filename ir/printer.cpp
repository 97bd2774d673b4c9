#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <unordered_map>

#include "ir/text.h"

namespace aotc::ir {
namespace {

/// A subexpression longer than this gets a line of its own.
constexpr size_t kLongestInline = 56;

template <typename Items, typename F>
std::string commaList(const Items& items, const F& text) {
  std::string result;
  std::string_view separator;
  for (const auto& item : items) {
    result += separator;
    result += text(item);
    separator = ", ";
  }
  return result;
}

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') result += '\\';
    result += c == '\n' ? 'n' : c;
  }
  return result + '"';
}

/// The shortest text that reads back exactly, and never as an integer.
template <typename Real>
std::string realText(Real value) {
  const std::string text = fmt::format("{}", value);
  return std::isfinite(value) && text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string constantText(const Expr& x) {
  switch (x.dtype()) {
    case DType::Bool: return x->integer != 0 ? "true" : "false";
    case DType::F32: return fmt::format("f32({})", realText(static_cast<float>(x->real)));
    case DType::F64: return fmt::format("f64({})", realText(x->real));
    default: return fmt::format("{}({})", name(x.dtype()), x->integer);
  }
}

std::string_view roleName(Role role) {
  switch (role) {
    case Role::Parameter: return "parameter";
    case Role::Buffer: return "buffer";
    case Role::Constant: return "constant";
    default: return "argument";
  }
}

class Printer {
 public:
  /// Without a graph, tensors are named by id.
  explicit Printer(const Graph* graph) : graph_(graph) {}

  std::string whole() {
    std::string text;
    for (size_t i = 0; i < graph_->body.parameters.size(); ++i) text += input(i);
    if (!text.empty()) text += '\n';
    text += nodes(graph_->body);
    for (const Update& update : graph_->updates) {
      text += fmt::format("update {} = {}\n", value(update.input), value(update.contents));
    }
    text += results(graph_->body);
    return symbolTable() + text;
  }

  std::string expression(const Expr& root) {
    std::unordered_map<Hash, int, ByHash> uses;
    visit(root, [&](const Expr& x) {
      for (const Expr& operand : x->operands) ++uses[operand.hash()];
    });
    Texts texts;
    std::string lines;
    int temporaries = 0;
    visit(root, [&](const Expr& x) {
      std::string text = operation(x, texts);
      const bool isShared = uses[x.hash()] > 1 && (!x->operands.empty() || !x->indices.empty());
      if (x != root && (isShared || text.size() > kLongestInline)) {
        lines += fmt::format("{}  t{} = {}\n", indent_, temporaries, text);
        text = fmt::format("t{}", temporaries++);
      }
      texts.emplace(x.hash(), std::move(text));
    });
    const std::string& last = texts.at(root.hash());
    if (lines.empty()) return fmt::format("{{{}}}", last);
    return fmt::format("{{\n{0}{1}  {2}\n{1}}}", lines, indent_, last);
  }

  std::string argument(const Arg& arg) {
    return std::visit([this](const auto& content) { return this->leaf(content); }, arg.content);
  }

  /// Declares those of `variables` that do not range over the current node's result.
  std::string forClause(std::span<const Sym> variables) {
    std::vector<Sym> others;
    for (const Sym& variable : variables) {
      if (std::ranges::find(resultIndex_, variable) == resultIndex_.end()) {
        others.push_back(variable);
      }
    }
    std::ranges::sort(others, {}, [](const Sym& variable) { return variable.atom()->id; });
    return others.empty() ? "" : fmt::format("for({}) ", ranges(others));
  }

 private:
  using Texts = std::unordered_map<Hash, std::string, ByHash>;

  std::string sym(const Sym& x) {
    x.visit([&](const std::shared_ptr<const Atom>& atom) {
      if (atom->kind == AtomKind::Symbol) symbols_.emplace(atom->name, atom);
    });
    return x.str();
  }

  std::string syms(const std::vector<Sym>& list) {
    return commaList(list, [&](const Sym& x) { return sym(x); });
  }

  std::string ranges(const std::vector<Sym>& variables) {
    return commaList(variables, [&](const Sym& variable) {
      return fmt::format("{} < {}", variable.str(), sym(extentOf(variable)));
    });
  }

  std::string symbolTable() const {
    std::string text;
    for (const auto& [name, atom] : symbols_) {
      text += "symbol " + name;
      if (atom->range.min != Interval::kLowest) text += fmt::format(" min {}", atom->range.min);
      if (atom->range.max != Interval::kHighest) text += fmt::format(" max {}", atom->range.max);
      text += fmt::format(" hint {}\n", atom->hint);
    }
    return text;
  }

  bool isKnown(Value v) const {
    return graph_ != nullptr && v.id >= 0 && v.id < std::ssize(graph_->tensors);
  }

  /// Names go by order of appearance and not by id, so that dumps can be compared.
  std::string value(Value v) {
    if (!isKnown(v)) return fmt::format("%{}{}", graph_ != nullptr ? "?" : "", v.id);
    const auto [entry, isNew] = names_.try_emplace(v.id);
    if (!isNew) return entry->second;
    std::string base = (*graph_)[v].name;
    std::ranges::replace_if(base, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    if (!base.empty() && std::isdigit(static_cast<unsigned char>(base[0])) != 0)
      base.insert(0, "_");
    const int earlier = namesakes_[base]++;
    if (base.empty()) return entry->second = fmt::format("%{}", earlier);
    return entry->second = earlier == 0 ? "%" + base : fmt::format("%{}.{}", base, earlier);
  }

  std::string definition(Value v) {
    if (!isKnown(v)) return value(v);
    const Tensor& tensor = (*graph_)[v];
    std::string text = fmt::format("{}: {}[{}]", value(v), name(tensor.dtype), syms(tensor.shape));
    if (tensor.traced) {
      text += fmt::format(" strides[{}]", syms(tensor.traced->strides));
      if (tensor.traced->offset != 0)
        text += fmt::format(" offset[{}]", sym(tensor.traced->offset));
    }
    if (!tensor.order.empty()) text += fmt::format(" order[{}]", fmt::join(tensor.order, ", "));
    return text;
  }

  std::string definitions(const std::vector<Value>& values) {
    return commaList(values, [&](Value v) { return definition(v); });
  }

  std::string input(size_t position) {
    const Value v = graph_->body.parameters[position];
    const Input about = position < graph_->inputs.size() ? graph_->inputs[position] : Input{};
    std::string text = fmt::format("{} {}", roleName(about.role), definition(v));
    if (about.scalar) text += fmt::format(" scalar[{}]", sym(*about.scalar));
    if ("%" + about.name != value(v)) text += " as " + quote(about.name);
    return text + '\n';
  }

  std::string operation(const Expr& x, const Texts& texts) {
    const auto text = [&](const Expr& operand) { return texts.at(operand.hash()); };
    const std::string operands = commaList(x->operands, text);
    switch (x->op) {
      case Op::Constant: return constantText(x);
      case Op::Index:
        if (x.dtype() == DType::I64) return fmt::format("index({})", syms(x->indices));
        return fmt::format("index<{}>({})", name(x.dtype()), syms(x->indices));
      case Op::Load: return fmt::format("{}[{}]", value(x->source), syms(x->indices));
      case Op::Accumulator: return fmt::format("acc<{}>", name(x.dtype()));
      case Op::Cast:
      case Op::Bitcast: return fmt::format("{}<{}>({})", name(x->op), name(x.dtype()), operands);
      case Op::Reduce:
        return fmt::format("reduce<{}>({}: {})", name(x->combine), ranges(x->indices), operands);
      case Op::Let:
        return fmt::format("let({} = {}: {})", ranges(x->indices), text(x->operands[0]),
                           text(x->operands[1]));
      case Op::Check: return fmt::format("check({}, {})", operands, quote(x->message));
      default: return fmt::format("{}({})", name(x->op), operands);
    }
  }

  static std::string leaf(Arg::None /*none*/) { return "none"; }
  static std::string leaf(bool flag) { return flag ? "true" : "false"; }
  static std::string leaf(double number) { return realText(number); }
  static std::string leaf(const std::string& text) { return quote(text); }
  static std::string leaf(DType dtype) { return std::string(name(dtype)); }
  std::string leaf(Value v) { return value(v); }
  std::string leaf(const Sym& x) { return forClause(x.variables()) + sym(x); }
  std::string leaf(const SymBool& x) {
    return fmt::format("{}bool({})", forClause(x.condition.variables()), sym(x.condition));
  }
  std::string leaf(const SymFloat& x) {
    return fmt::format("{}float({})", forClause(x.bits.variables()), sym(x.bits));
  }
  std::string leaf(const Expr& x) { return forClause(x->freeVariables) + expression(x); }
  std::string leaf(const Arg::List& list) {
    return fmt::format("[{}]", commaList(list, [&](const Arg& item) { return argument(item); }));
  }
  std::string leaf(const Arg::Record& record) {
    return fmt::format("({})", commaList(record, [&](const NamedArg& arg) {
                         return (arg.name.empty() ? "" : arg.name + "=") + argument(arg.value);
                       }));
  }
  std::string leaf(const std::shared_ptr<const Block>& block) {
    const Index outerIndex = resultIndex_;
    const std::string outerIndent = indent_;
    std::string text = fmt::format("block({}) {{\n", definitions(block->parameters));
    indent_ += "  ";
    text += nodes(*block);
    text += results(*block);
    indent_ = outerIndent;
    resultIndex_ = outerIndex;
    return text + indent_ + '}';
  }

  std::string line(const Node& node) {
    const bool hasResult = !node.results.empty() && isKnown(node.results[0]);
    resultIndex_ = hasResult ? indexOver((*graph_)[node.results[0]].shape) : Index{};
    std::string text = indent_;
    if (!node.results.empty()) text += definitions(node.results) + " = ";
    text += node.op() + leaf(node.prim.arguments());
    if (!node.binds.empty()) text += fmt::format(" binds[{}]", syms(node.binds));
    if (node.location >= 0 && node.location < std::ssize(graph_->locations)) {
      const std::string source = graph_->source(node.location);
      if (!source.empty()) text += "  # " + source.substr(0, source.find('\n'));
    }
    return text + '\n';
  }

  std::string nodes(const Block& block) {
    std::string text;
    for (const Node& node : block.nodes) text += line(node);
    return text;
  }

  std::string results(const Block& block) {
    return fmt::format("{}return{}{}\n", indent_, block.results.empty() ? "" : " ",
                       commaList(block.results, [&](Value v) { return value(v); }));
  }

  const Graph* graph_;
  std::string indent_;
  Index resultIndex_;
  std::map<std::string, std::shared_ptr<const Atom>> symbols_;
  std::unordered_map<int, std::string> names_;
  std::unordered_map<std::string, int> namesakes_;
};

}  // namespace

std::string print(const Graph& graph) { return Printer(&graph).whole(); }

std::string print(const Expr& expr) { return print(Arg{expr}); }

std::string print(const Arg& arg) { return Printer(nullptr).argument(arg); }

}  // namespace aotc::ir
