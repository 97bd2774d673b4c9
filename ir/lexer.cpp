#include "ir/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "ir/parsing.h"
#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

using Kind = Token::Kind;

bool isWordPart(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.';
}

/// The kind and the length of the token that starts `text`. The length is 0 if it is malformed.
std::pair<Kind, size_t> scan(std::string_view text) {
  const char first = text[0];
  size_t end = 1;
  if (first == '"') {
    while (end < text.size() && text[end] != '"' && text[end] != '\n') {
      end += text[end] == '\\' ? 2 : 1;
    }
    return {Kind::String, end < text.size() && text[end] == '"' ? end + 1 : 0};
  }
  if (first != '%' && !isWordPart(first)) {
    const bool isKnown = std::string_view("()[]{}<>,:=+-*").find(first) != std::string_view::npos;
    return {Kind::Punctuation, isKnown ? 1 : 0};
  }
  for (; end < text.size(); ++end) {
    const bool isSign = text[end] == '+' || text[end] == '-';
    if (!isWordPart(text[end]) && !(isDigit(first) && isSign && text[end - 1] == 'e')) break;
  }
  if (first == '%') return {Kind::Tensor, end};
  if (!isDigit(first)) return {Kind::Word, end};
  return {std::ranges::all_of(text.substr(0, end), isDigit) ? Kind::Integer : Kind::Real, end};
}

template <typename T>
T number(Lexer& lexer, std::string_view what) {
  std::string text = lexer.accept("-") ? "-" : "";
  text += lexer.peek().text;
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) lexer.unexpected(what);
  lexer.next();
  return value;
}

}  // namespace

Lexer::Lexer(std::string_view text) {
  int line = 1;
  int column = 1;
  while (!text.empty()) {
    size_t length = 1;
    if (text[0] == '\n') {
      ++line;
      column = 0;
    } else if (text[0] == '#') {
      length = std::min(text.find('\n'), text.size());
    } else if (std::isspace(static_cast<unsigned char>(text[0])) == 0) {
      const auto [kind, size] = scan(text);
      tokens_.push_back({kind, text.substr(0, size), line, column});
      if (size == 0) {
        fail(tokens_.back(), kind == Kind::String ? "the string has no end"
                                                  : fmt::format("unexpected '{}'", text[0]));
      }
      length = size;
    }
    column += static_cast<int>(length);
    text.remove_prefix(length);
  }
  tokens_.push_back({Kind::End, "", line, column});
}

const Token& Lexer::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

bool Lexer::continuesLine() const {
  return position_ > 0 && peek().kind != Kind::End && peek().line == tokens_[position_ - 1].line;
}

const Token& Lexer::next() {
  if (peek().kind == Kind::End) unexpected("more");
  return tokens_[position_++];
}

bool Lexer::accept(std::string_view text) {
  const bool seen = sees(text);
  if (seen) next();
  return seen;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) unexpected(fmt::format("'{}'", text));
}

const Token& Lexer::expect(Kind kind, std::string_view what) {
  if (peek().kind != kind) unexpected(what);
  return next();
}

int64_t Lexer::integer() { return number<int64_t>(*this, "a 64-bit integer"); }
double Lexer::real() { return number<double>(*this, "a number"); }

std::string Lexer::string() {
  const std::string_view quoted = expect(Kind::String, "a string").text;
  std::string text;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    const bool escaped = quoted[i] == '\\';
    if (escaped) ++i;
    text += escaped && quoted[i] == 'n' ? '\n' : quoted[i];
  }
  return text;
}

void Lexer::fail(const Token& at, std::string_view problem) {
  throw UserError("{}:{}: {}", at.line, at.column, problem);
}

void Lexer::unexpected(std::string_view what) const {
  const Token& found = peek();
  fail(found, fmt::format("expected {}, found {}", what,
                          found.kind == Kind::End ? "the end" : fmt::format("'{}'", found.text)));
}

}  // namespace aotc::ir
