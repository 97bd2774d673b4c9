#include <algorithm>
#include <map>
#include <utility>

#include "ir/lexer.h"
#include "ir/text.h"
#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

using Kind = Token::Kind;

constexpr int kDeepestNesting = 2000;
constexpr int64_t kDefaultHint = 64;

template <typename Enum>
std::optional<Enum> named(std::string_view text, Enum first, Enum last) {
  for (auto i = static_cast<int>(first); i <= static_cast<int>(last); ++i) {
    if (name(static_cast<Enum>(i)) == text) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

std::optional<Role> roleNamed(std::string_view text) {
  if (text == "argument") return Role::Argument;
  if (text == "parameter") return Role::Parameter;
  if (text == "buffer") return Role::Buffer;
  if (text == "constant") return Role::Constant;
  return std::nullopt;
}

/// Counts a level of recursion for as long as it lives.
class Nested {
 public:
  Nested(int& depth, const Token& at) : depth_(depth) {
    if (++depth_ > kDeepestNesting) Lexer::fail(at, "this is nested too deeply, or uses itself");
  }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;
  ~Nested() { --depth_; }

 private:
  int& depth_;
};

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text) {}

  Graph whole() {
    while (in_.accept("symbol")) symbol();
    while (const std::optional<Role> role = roleNamed(in_.peek().text)) input(*role);
    nodes(graph_.body);
    while (in_.accept("update")) {
      const Value target = tensor();
      in_.expect("=");
      graph_.updates.push_back({target, tensor()});
    }
    results(graph_.body);
    if (in_.peek().kind != Kind::End) in_.unexpected("the end");
    return std::move(graph_);
  }

  Sym size(std::span<const Sym> symbols) {
    for (const Sym& symbol : symbols) symbols_.emplace(symbol.atom()->name, symbol);
    Sym result = sum();
    if (in_.peek().kind != Kind::End) in_.unexpected("the end");
    return result;
  }

 private:
  /// The loop variables in sight, and the temporaries that have been built with them.
  struct Scope {
    std::map<std::string, Sym, std::less<>> variables;
    std::map<std::string_view, Expr> built;
  };

  void symbol() {
    const Token& word = in_.expect(Kind::Word, "a symbol's name");
    Interval range;
    if (in_.accept("min")) range.min = in_.integer();
    if (in_.accept("max")) range.max = in_.integer();
    if (range.min > range.max) Lexer::fail(word, "its range is empty");
    const int64_t hint =
        in_.accept("hint") ? in_.integer() : std::clamp(kDefaultHint, range.min, range.max);
    if (!symbols_.emplace(word.text, Sym::symbol(std::string(word.text), range, hint)).second) {
      Lexer::fail(word, fmt::format("{} is declared twice", word.text));
    }
  }

  Sym sum() {
    const Nested nested(depth_, in_.peek());
    Sym total = term();
    while (in_.sees("+") || in_.sees("-")) {
      // A minus sign is left for the term, so that the lowest integer can be written.
      in_.accept("+");
      total = total + term();
    }
    return total;
  }

  Sym term() {
    Sym total = factor();
    while (in_.accept("*")) total = total * factor();
    return total;
  }

  Sym factor() {
    if (in_.peek(in_.sees("-") ? 1 : 0).kind == Kind::Integer) return in_.integer();
    const Nested nested(depth_, in_.peek());
    if (in_.accept("-")) return -factor();
    if (in_.accept("(")) return closed(sum(), ")");
    const Token& word = in_.expect(Kind::Word, "a size");
    if (in_.continuesLine() && in_.accept("(")) return function(word, sums(")"));
    if (const auto found = scope_.variables.find(word.text); found != scope_.variables.end()) {
      return found->second;
    }
    if (const auto found = symbols_.find(word.text); found != symbols_.end()) return found->second;
    Lexer::fail(word, fmt::format("{} is not declared", word.text));
  }

  static Sym function(const Token& word, Shape operands) {
    if (word.text == "mod" && operands.size() == 2) return mod(operands[0], operands[1]);
    using enum AtomKind;
    const std::optional<AtomKind> kind = named(word.text, FloorDiv, FloatToInt);
    const bool isBinary = kind <= Max || (kind >= FloatAdd && kind <= FloatPow) ||
                          kind == FloatLess || kind == FloatEqual;
    if (!kind || operands.size() != (isBinary ? 2 : 1)) {
      Lexer::fail(word, fmt::format("there is no {} of {} sizes", word.text, operands.size()));
    }
    return apply(*kind, std::move(operands));
  }

  Shape sums(std::string_view close) {
    Shape all;
    in_.list(close, [&] { all.push_back(sum()); });
    return all;
  }

  template <typename T>
  T closed(T inside, std::string_view close) {
    in_.expect(close);
    return inside;
  }

  /// Takes `word[`, if that is next.
  bool opens(std::string_view word) {
    return in_.sees("[", 1) && in_.accept(word) && in_.accept("[");
  }

  DType dtype() {
    const std::optional<DType> found = parseDType(in_.peek().text);
    if (!found) in_.unexpected("a dtype");
    in_.next();
    return *found;
  }

  Value tensor() {
    const Token& token = in_.expect(Kind::Tensor, "a tensor");
    const auto found = tensors_.find(token.text);
    if (found == tensors_.end()) Lexer::fail(token, fmt::format("{} is not defined", token.text));
    return found->second;
  }

  Value definition() {
    const Token& token = in_.expect(Kind::Tensor, "a tensor");
    in_.expect(":");
    Tensor tensor{.dtype = dtype()};
    const std::string_view label = token.text.substr(1, token.text.find('.') - 1);
    if (label.find_first_not_of("0123456789") != std::string_view::npos) tensor.name = label;
    in_.expect("[");
    tensor.shape = sums("]");
    if (opens("strides")) tensor.traced = Strided{sums("]"), 0};
    if (tensor.traced && opens("offset")) tensor.traced->offset = closed(sum(), "]");
    if (opens("order")) {
      in_.list("]", [&] { tensor.order.push_back(static_cast<int>(in_.integer())); });
    }
    const Value value = graph_.add(std::move(tensor));
    if (!tensors_.emplace(token.text, value).second) {
      Lexer::fail(token, fmt::format("{} is defined twice", token.text));
    }
    return value;
  }

  void input(Role role) {
    in_.next();
    const std::string_view label = in_.peek().text;
    graph_.body.parameters.push_back(definition());
    Input& about = graph_.inputs.emplace_back(Input{role, std::string(label.substr(1))});
    if (opens("scalar")) about.scalar = closed(sum(), "]");
    if (in_.accept("as")) about.name = in_.string();
  }

  /// `k0 < extent`.
  std::pair<const Token&, Sym> range() {
    const Token& variable = in_.expect(Kind::Word, "a variable");
    in_.expect("<");
    return {variable, sum()};
  }

  /// Parses an expression with more variables in sight.
  Expr boundBody(const std::vector<std::string_view>& names, const Index& variables) {
    Scope outer = std::exchange(scope_, Scope{scope_.variables});
    for (size_t i = 0; i < names.size(); ++i)
      scope_.variables[std::string(names[i])] = variables[i];
    Expr body = closed(expression(), ")");
    scope_ = std::move(outer);
    return body;
  }

  Expr reduction() {
    in_.expect("<");
    const std::optional<Op> combine = named(in_.peek().text, Op::Add, Op::Or);
    if (!combine || combine == Op::Sub || combine == Op::Div) in_.unexpected("a way to combine");
    in_.next();
    in_.expect(">");
    in_.expect("(");
    std::vector<std::string_view> names;
    Shape extents;
    in_.list(":", [&] {
      const auto [variable, extent] = range();
      names.push_back(variable.text);
      extents.push_back(extent);
    });
    return reduce(*combine, extents, [&](const Index& k) { return boundBody(names, k); });
  }

  Expr binding() {
    in_.expect("(");
    const auto [variable, extent] = range();
    in_.expect("=");
    return let(closed(expression(), ":"), extent,
               [&](const Sym& k) { return boundBody({variable.text}, {k}); });
  }

  Expr checked() {
    in_.expect("(");
    std::vector<Expr> x;
    while (x.size() < 4) x.push_back(closed(expression(), ","));
    if (x[0].dtype() != DType::Bool) throw InternalError("check takes a bool first");
    return check(x[0], x[1], x[2], x[3], closed(in_.string(), ")"), -1);
  }

  /// A temporary is built where it is used, since it may mention variables that are bound there.
  Expr temporary(const Token& word) {
    if (const auto found = scope_.built.find(word.text); found != scope_.built.end()) {
      return found->second;
    }
    const auto found = temporaries_.find(word.text);
    if (found == temporaries_.end()) Lexer::fail(word, fmt::format("{} is not defined", word.text));
    const size_t resume = in_.position();
    in_.seek(found->second);
    const Expr value = expression();
    if (in_.continuesLine()) in_.unexpected("a new line");
    in_.seek(resume);
    return scope_.built.emplace(word.text, value).first->second;
  }

  Expr typedOperation(const Token& word) {
    const DType type = in_.accept("<") || word.text != "index" ? closed(dtype(), ">") : DType::I64;
    if (word.text == "acc") return accumulator(type);
    in_.expect("(");
    if (word.text == "index") return indexValue(closed(sum(), ")"), type);
    const Expr operand = closed(expression(), ")");
    return word.text == "cast" ? cast(operand, type) : bitcast(operand, type);
  }

  Expr operation(const Token& word) {
    if (word.text == "true" || word.text == "false") {
      return integerConstant(DType::Bool, word.text == "true" ? 1 : 0);
    }
    if (const std::optional<DType> type = parseDType(word.text)) {
      in_.expect("(");
      return isFloat(*type) ? constant(*type, closed(in_.real(), ")"))
                            : integerConstant(*type, closed(in_.integer(), ")"));
    }
    const std::optional<Op> op = named(word.text, Op::Index, Op::Check);
    if (!op || op == Op::Load) return temporary(word);
    if (op == Op::Reduce) return reduction();
    if (op == Op::Let) return binding();
    if (op == Op::Check) return checked();
    if (op < Op::Neg) return typedOperation(word);
    in_.expect("(");
    std::vector<Expr> operands;
    in_.list(")", [&] { operands.push_back(expression()); });
    return apply(*op, std::move(operands));
  }

  Expr expression() {
    const Token& first = in_.peek();
    const Nested nested(depth_, first);
    if (first.kind == Kind::Tensor) {
      const Value source = tensor();
      in_.expect("[");
      return load(source, graph_[source].dtype, sums("]"));
    }
    try {
      return operation(in_.expect(Kind::Word, "an expression"));
    } catch (const InternalError& error) {
      Lexer::fail(first, error.what());
    }
  }

  /// After "{": a line for each temporary, then the value.
  Expr body() {
    temporaries_.clear();
    scope_.built.clear();
    while (in_.peek().kind == Kind::Word && in_.sees("=", 1)) {
      const Token& word = in_.next();
      in_.next();
      if (!temporaries_.emplace(word.text, in_.position()).second) {
        Lexer::fail(word, fmt::format("{} is defined twice", word.text));
      }
      int open = 0;
      do {
        const std::string_view text = in_.next().text;
        open += static_cast<int>(text == "(") - static_cast<int>(text == ")");
      } while (open > 0 || in_.continuesLine());
    }
    return closed(expression(), "}");
  }

  /// After "for(": free variables, then the argument that uses them.
  Arg withVariables() {
    const Scope outer = scope_;
    in_.list(")", [&] {
      const auto [variable, extent] = range();
      int id = 0;
      while (id < 2 * kFirstBoundVariable && variableName(id) != variable.text) ++id;
      if (variableName(id) != variable.text) Lexer::fail(variable, "variables are i0, i1, ...");
      scope_.variables[std::string(variable.text)] = Sym::variable(id, extent);
    });
    Arg result = argument();
    scope_ = outer;
    return result;
  }

  Arg nestedBlock() {
    const auto block = std::make_shared<Block>();
    Scope outer = std::exchange(scope_, {});
    in_.list(")", [&] { block->parameters.push_back(definition()); });
    in_.expect("{");
    nodes(*block);
    results(*block);
    in_.expect("}");
    scope_ = std::move(outer);
    return {std::shared_ptr<const Block>(block)};
  }

  Arg argument() {
    const Nested nested(depth_, in_.peek());
    const auto calls = [&](std::string_view word) {
      return in_.sees("(", 1) && in_.accept(word) && in_.accept("(");
    };
    if (calls("for")) return withVariables();
    if (calls("block")) return nestedBlock();
    if (calls("bool")) return {SymBool{closed(sum(), ")")}};
    if (calls("float")) return {SymFloat{closed(sum(), ")")}};
    if (in_.accept("none")) return {};
    if (in_.accept("true")) return {true};
    if (in_.accept("false")) return {false};
    if (in_.accept("{")) return {body()};
    if (in_.sees("(") && (in_.sees("=", 2) || in_.sees(")", 1))) return {record()};
    if (in_.accept("[")) {
      Arg::List list;
      in_.list("]", [&] { list.push_back(argument()); });
      return {std::move(list)};
    }
    if (in_.peek().kind == Kind::Tensor) return {tensor()};
    if (in_.peek().kind == Kind::String) return {in_.string()};
    if (parseDType(in_.peek().text)) return {dtype()};
    const Token& magnitude = in_.peek(in_.sees("-") ? 1 : 0);
    if (magnitude.kind == Kind::Real || magnitude.text == "inf" || magnitude.text == "nan") {
      return {in_.real()};
    }
    return {sum()};
  }

  Arg::Record record() {
    Arg::Record fields;
    in_.expect("(");
    in_.list(")", [&] {
      std::string label;
      if (in_.sees("=", 1)) label = closed(in_.expect(Kind::Word, "a name").text, "=");
      fields.push_back({label, argument()});
    });
    return fields;
  }

  Node node() {
    Node node;
    if (in_.peek().kind == Kind::Tensor)
      in_.list("=", [&] { node.results.push_back(definition()); });
    if (!node.results.empty()) {
      const Index index = indexOver(graph_[node.results[0]].shape);
      for (int d = 0; d < std::ssize(index); ++d) scope_.variables[variableName(d)] = index[d];
    }
    const Token& op = in_.expect(Kind::Word, "an operator");
    Arg::Record arguments = record();
    try {
      node.prim = Prim::parse(std::string(op.text), std::move(arguments));
    } catch (const UserError& error) {
      Lexer::fail(op, error.what());
    }
    scope_ = {};
    if (opens("binds")) node.binds = sums("]");
    return node;
  }

  void nodes(Block& block) {
    while (!in_.sees("return") && !in_.sees("update") && in_.peek().kind != Kind::End) {
      block.nodes.push_back(node());
    }
  }

  void results(Block& block) {
    in_.expect("return");
    if (in_.peek().kind != Kind::Tensor) return;
    do {
      block.results.push_back(tensor());
    } while (in_.accept(","));
  }

  Lexer in_;
  Graph graph_;
  std::map<std::string_view, Sym> symbols_;
  std::map<std::string_view, Value> tensors_;
  /// Where the definition of each of the current expression's temporaries starts.
  std::map<std::string_view, size_t> temporaries_;
  Scope scope_;
  int depth_ = 0;
};

}  // namespace

Graph parse(std::string_view text) { return Parser(text).whole(); }

Sym parseSize(std::string_view text, std::span<const Sym> symbols) {
  return Parser(text).size(symbols);
}

}  // namespace aotc::ir
