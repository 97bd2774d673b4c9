#include "exporter/pt2/python_syntax.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "ir/parsing.h"
#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using Kind = Syntax::Kind;

constexpr int kDeepestNesting = 200;
constexpr int kNotLevel = 3;
constexpr int kComparisonLevel = 4;
constexpr int kSignLevel = 11;
constexpr int kPowerLevel = 12;

struct Infix {
  std::string_view token;
  std::string_view name;
  int level;
};

/// A token comes before those that it starts with.
constexpr std::array<Infix, 20> kInfix = {{
    {"**", "pow", kPowerLevel},
    {"//", "floordiv", 10},
    {"<<", "lshift", 8},
    {">>", "rshift", 8},
    {"<=", "le", kComparisonLevel},
    {">=", "ge", kComparisonLevel},
    {"==", "eq", kComparisonLevel},
    {"!=", "ne", kComparisonLevel},
    {"<", "lt", kComparisonLevel},
    {">", "gt", kComparisonLevel},
    {"*", "mul", 10},
    {"/", "truediv", 10},
    {"%", "mod", 10},
    {"+", "add", 9},
    {"-", "sub", 9},
    {"&", "and_", 7},
    {"^", "xor", 6},
    {"|", "or_", 5},
    {"and", "and_", 2},
    {"or", "or_", 1},
}};

using ir::isDigit;

bool isNamePart(char c) {
  const auto byte = static_cast<unsigned char>(c);
  return std::isalnum(byte) != 0 || c == '_' || byte >= 0x80;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Syntax whole() {
    Syntax result = conditional();
    if (peek() != '\0' || !rest_.empty()) fail();
    return result;
  }

 private:
  [[noreturn]] void fail() const {
    if (rest_.empty()) throw UserError("it ends too soon");
    throw UserError("unexpected '{}'", rest_.substr(0, 16));
  }

  static void checkDepth(int depth) {
    if (depth > kDeepestNesting) throw UserError("it is nested more than {} deep", kDeepestNesting);
  }

  template <typename... Operands>
  static Syntax make(Kind kind, std::string_view text, Operands... operands) {
    Syntax result{kind, std::string(text), {}};
    (append(result, std::move(operands)), ...);
    return result;
  }

  static void append(Syntax& parent, Syntax operand) {
    parent.height = std::max(parent.height, operand.height + 1);
    checkDepth(parent.height);
    parent.operands.push_back(std::move(operand));
  }

  char peek() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.empty() ? '\0' : rest_.front();
  }

  bool sees(std::string_view token) {
    peek();
    const bool runsOn =
        isNamePart(token.back()) && rest_.size() > token.size() && isNamePart(rest_[token.size()]);
    return rest_.starts_with(token) && !runsOn;
  }

  bool accept(std::string_view token) {
    const bool seen = sees(token);
    if (seen) rest_.remove_prefix(token.size());
    return seen;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail();
  }

  std::string_view take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view name() {
    if (!isNamePart(peek())) fail();
    return take(std::ranges::find_if_not(rest_, isNamePart) - rest_.begin());
  }

  Syntax conditional() {
    checkDepth(++depth_);
    Syntax result = binary(1);
    if (accept("if")) {
      Syntax condition = binary(1);
      expect("else");
      result =
          make(Kind::Operator, "where", std::move(condition), std::move(result), conditional());
    }
    --depth_;
    return result;
  }

  const Infix* nextInfix() {
    const auto* found = std::ranges::find_if(kInfix, [&](const Infix& x) { return sees(x.token); });
    return found == kInfix.end() ? nullptr : found;
  }

  Syntax binary(int lowestLevel) {
    checkDepth(++depth_);
    Syntax left = prefix();
    bool compared = false;
    while (const Infix* infix = nextInfix()) {
      if (infix->level < lowestLevel) break;
      expect(infix->token);
      Syntax right = binary(infix->level == kPowerLevel ? kSignLevel : infix->level + 1);
      if (compared && infix->level == kComparisonLevel) {
        // a < b < c is a < b and b < c.
        const Syntax& last = left.text == "and_" ? left.operands.back() : left;
        Syntax next = make(Kind::Operator, infix->name, last.operands.back(), std::move(right));
        left = make(Kind::Operator, "and_", std::move(left), std::move(next));
      } else {
        left = make(Kind::Operator, infix->name, std::move(left), std::move(right));
      }
      compared = infix->level == kComparisonLevel;
    }
    --depth_;
    return left;
  }

  Syntax prefix() {
    if (accept("not")) return make(Kind::Operator, "not_", binary(kNotLevel));
    if (accept("-")) return make(Kind::Operator, "neg", binary(kSignLevel));
    if (accept("+")) return binary(kSignLevel);
    Syntax result = primary();
    while (true) {
      if (accept(".")) {
        result = make(Kind::Attribute, name(), std::move(result));
      } else if (accept("[")) {
        result = make(Kind::Subscript, "", std::move(result), conditional());
        expect("]");
      } else if (accept("(")) {
        result = call(std::move(result));
      } else {
        return result;
      }
    }
  }

  Syntax call(Syntax callee) {
    Syntax result = make(Kind::Call, "", std::move(callee));
    while (!accept(")")) {
      Syntax argument = conditional();
      if (argument.kind == Kind::Name && accept("=")) {
        conditional();
      } else {
        append(result, std::move(argument));
      }
      if (!sees(")")) expect(",");
    }
    return result;
  }

  Syntax primary() {
    const char first = peek();
    if (accept("(")) {
      Syntax inner = conditional();
      expect(")");
      return inner;
    }
    if (first == '\'' || first == '"') return string();
    return isDigit(first) ? number() : make(Kind::Name, name());
  }

  Syntax number() {
    size_t length = 1;
    for (; length < rest_.size(); ++length) {
      const char c = rest_[length];
      const bool signsExponent = (c == '+' || c == '-') && rest_[length - 1] == 'e';
      if (!isDigit(c) && c != '.' && c != 'e' && !signsExponent) break;
    }
    return make(Kind::Number, take(length));
  }

  Syntax string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!rest_.starts_with(quote)) {
      if (rest_.starts_with('\\')) take(1);
      if (rest_.empty()) fail();
      text += take(1);
    }
    take(1);
    return make(Kind::String, text);
  }

  std::string_view rest_;
  int depth_ = 0;
};

}  // namespace

Syntax parsePython(std::string_view text) { return Parser(text).whole(); }

}  // namespace aotc::exporter
