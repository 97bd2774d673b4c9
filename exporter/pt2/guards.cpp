#include "exporter/pt2/guards.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "exporter/pt2/python_syntax.h"
#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using Kind = Syntax::Kind;

std::optional<size_t> position(const Syntax& syntax) {
  size_t value = 0;
  const char* end = syntax.text.data() + syntax.text.size();
  if (syntax.kind != Kind::Number) return std::nullopt;
  const std::from_chars_result result = std::from_chars(syntax.text.data(), end, value);
  return result.ec == std::errc() && result.ptr == end ? std::optional(value) : std::nullopt;
}

/// For `x.name(...)`, the syntax of `x.name`.
const Syntax* method(const Syntax& syntax) {
  const bool isMethod = syntax.kind == Kind::Call && syntax.operands[0].kind == Kind::Attribute;
  return isMethod ? syntax.operands.data() : nullptr;
}

class GuardReader {
 public:
  GuardReader(const Tree& arguments, const std::vector<GuardInput>& inputs)
      : arguments_(arguments), inputs_(inputs) {}

  Guard read(const Syntax& syntax) const {
    if (onlyDescribesView(syntax)) return {1, ""};
    const Scalar value = evaluate(syntax, [&](const Syntax& x) -> std::optional<Scalar> {
      const std::optional<Property> known = property(x);
      return known ? std::optional(known->value) : std::nullopt;
    });
    return {value.asCondition(), describe(syntax, 0)};
  }

 private:
  struct Property {
    Scalar value;
    std::string text;
  };

  static bool isLocals(const Syntax& x) { return x.kind == Kind::Name && x.text == "L"; }

  static const Tree* child(const Tree& parent, const Syntax& key) {
    if (const Tree* found = parent.find(key.text)) return found;
    // A named tuple may be indexed by position.
    const std::optional<size_t> index = position(key);
    return index && *index < parent.children.size() ? &parent.children[*index] : nullptr;
  }

  /// The part of the arguments that a path such as `L['batch']['ids']` names, or null.
  const Tree* resolve(const Syntax& path) const {
    if (isLocals(path)) return &arguments_;
    if (path.kind != Kind::Subscript && path.kind != Kind::Attribute) return nullptr;
    const Syntax& base = path.operands[0];
    const Syntax& key = path.kind == Kind::Subscript ? path.operands[1] : path;
    if (const Tree* parent = resolve(base)) return child(*parent, key);
    if (base.kind != Kind::Subscript || !isLocals(base.operands[0])) return nullptr;

    // The base is the *args or **kwargs of `forward`, whose items are arguments in their own right.
    const std::string& pack = base.operands[1].text;
    if (key.kind == Kind::String) return arguments_.find(key.text);
    if (pack == "flat_args") return leafAt(arguments_, position(key).value_or(inputs_.size()));
    return arguments_.find(fmt::format("{}_{}", pack, key.text));
  }

  static const Tree* leafAt(const Tree& tree, size_t leaf) {
    if (tree.leaf >= 0) return static_cast<size_t>(tree.leaf) == leaf ? &tree : nullptr;
    for (const Tree& part : tree.children) {
      if (const Tree* found = leafAt(part, leaf)) return found;
    }
    return nullptr;
  }

  const GuardInput* input(const Syntax& path) const {
    const Tree* tree = resolve(path);
    return tree != nullptr && tree->leaf >= 0 ? &inputs_.at(tree->leaf) : nullptr;
  }

  /// `x._base.size()[1] != x.size()[1]` records that the example was cut from a larger tensor.
  /// It says nothing about what the model computes, and our callers' tensors have no base.
  bool onlyDescribesView(const Syntax& x) const {
    if (x.kind != Kind::Operator || x.text != "ne") return false;
    const auto owner = [](const Syntax& side) -> const Syntax* {
      const Syntax* query = side.kind == Kind::Subscript ? method(side.operands[0]) : nullptr;
      return query != nullptr ? query->operands.data() : nullptr;
    };
    const auto isBaseOf = [&](const Syntax* base, const Syntax* view) {
      return base != nullptr && view != nullptr && base->kind == Kind::Attribute &&
             base->text == "_base" && input(*view) != nullptr &&
             input(*view) == input(base->operands[0]);
    };
    const Syntax* left = owner(x.operands[0]);
    const Syntax* right = owner(x.operands[1]);
    return isBaseOf(left, right) || isBaseOf(right, left);
  }

  /// A scalar input, or a size, a stride or the offset of a tensor input.
  std::optional<Property> property(const Syntax& x) const {
    if (const GuardInput* self = input(x); self != nullptr && self->scalar) {
      return Property{*self->scalar, self->name};
    }
    const Syntax* query = method(x.kind == Kind::Subscript ? x.operands[0] : x);
    if (query == nullptr) return std::nullopt;
    const std::string& what = query->text;
    if (what != "size" && what != "stride" && what != "storage_offset") return std::nullopt;
    const GuardInput* self = input(query->operands[0]);
    if (self == nullptr || !self->tensor) throw UserError("it names no input of the model");
    const ir::Strided& layout = self->tensor->traced.value();
    if (what == "storage_offset") {
      return Property{{.value = layout.offset}, self->name + ".storage_offset()"};
    }
    const std::optional<size_t> dimension = position(x.operands.back());
    if (!dimension || *dimension >= self->tensor->shape.size()) {
      throw UserError("{} has no such dimension", self->name);
    }
    return Property{{.value = (what == "size" ? self->tensor->shape : layout.strides)[*dimension]},
                    fmt::format("{}.{}({})", self->name, what, *dimension)};
  }

  /// The text, in parentheses if it binds no tighter than `outerLevel`.
  std::string describe(const Syntax& x, int outerLevel) const {
    static const std::map<std::string_view, std::pair<std::string_view, int>> kOperators = {
        {"where", {"", 1}},    {"or_", {"or", 2}},    {"and_", {"and", 3}},
        {"not_", {"not ", 4}}, {"eq", {"==", 5}},     {"ne", {"!=", 5}},
        {"lt", {"<", 5}},      {"le", {"<=", 5}},     {"gt", {">", 5}},
        {"ge", {">=", 5}},     {"lshift", {"<<", 6}}, {"rshift", {">>", 6}},
        {"add", {"+", 7}},     {"sub", {"-", 7}},     {"mul", {"*", 8}},
        {"mod", {"%", 8}},     {"truediv", {"/", 8}}, {"floordiv", {"//", 8}},
        {"neg", {"-", 9}},     {"pow", {"**", 10}}};
    if (const std::optional<Property> known = property(x)) return known->text;
    if (x.kind == Kind::Call) {
      std::vector<std::string> operands;
      for (const Syntax& operand : std::span(x.operands).subspan(1)) {
        operands.push_back(describe(operand, 0));
      }
      std::string_view function = x.operands[0].text;
      if (function.starts_with("sym_")) function.remove_prefix(4);
      return fmt::format("{}({})", function, fmt::join(operands, ", "));
    }
    const auto found = kOperators.find(x.text);
    if (x.kind != Kind::Operator || found == kOperators.end()) return x.text;
    const auto [token, level] = found->second;
    std::string text = describe(x.operands.back(), level);
    if (x.operands.size() == 1) {
      text.insert(0, token);
    } else if (x.operands.size() == 2) {
      const int leftLevel = x.text == "pow" || level == 5 ? level : level - 1;
      text = fmt::format("{} {} {}", describe(x.operands[0], leftLevel), token, text);
    } else {
      text = fmt::format("{} if {} else {}", describe(x.operands[1], level),
                         describe(x.operands[0], level), text);
    }
    return level <= outerLevel ? "(" + text + ")" : text;
  }

  const Tree& arguments_;
  const std::vector<GuardInput>& inputs_;
};

std::string nameOfSize(const ir::Sym& size, const std::vector<GuardInput>& inputs) {
  for (const GuardInput& input : inputs) {
    if (input.scalar && input.scalar->value == size) return input.name;
    if (!input.tensor) continue;
    const ir::Shape& shape = input.tensor->shape;
    if (const auto found = std::ranges::find(shape, size); found != shape.end()) {
      return fmt::format("{}.size({})", input.name, found - shape.begin());
    }
  }
  return size.str();
}

}  // namespace

Guard readGuard(std::string_view code, const Tree& arguments,
                const std::vector<GuardInput>& inputs) {
  try {
    return GuardReader(arguments, inputs).read(parsePython(code));
  } catch (const UserError& error) {
    throw UserError(
        "cannot compile the guard \"{:.300}\": {}\n  help: the graph is only valid where its "
        "guards "
        "hold; export again with the sizes that it mentions fixed",
        code, error.what());
  }
}

Guard rangeGuard(const ir::Sym& size, ir::Interval range, const std::vector<GuardInput>& inputs) {
  Guard guard{1, nameOfSize(size, inputs)};
  if (range.min != ir::Interval::kLowest) {
    guard = {ir::lessEqual(range.min, size), fmt::format("{} <= {}", range.min, guard.message)};
  }
  if (range.max != ir::Interval::kHighest) {
    guard.condition = ir::both(guard.condition, ir::lessEqual(size, range.max));
    guard.message += fmt::format(" <= {}", range.max);
  }
  return guard;
}

}  // namespace aotc::exporter
