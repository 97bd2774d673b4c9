#include "loader/foreign/schema_spelling.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <string>
#include <vector>

namespace aotc::loader {
namespace {

using Tokens = std::vector<std::string>;

bool isInWord(unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '$'; }

/// Takes one from the start of `text`, in a spelling that all its equivalents have.
std::string takeToken(std::string_view& text, bool isValue) {
  const auto take = [&](size_t size) {
    const std::string token(text.substr(0, size));
    text.remove_prefix(token.size());
    return token;
  };
  if (text[0] == '"' || text[0] == '\'') {
    std::string token = "'";
    size_t end = 1;
    for (; end < text.size() && text[end] != text[0]; ++end) {
      const bool escapes = text[end] == '\\' && end + 1 < text.size();
      if (escapes && isInWord(text[end + 1])) token += '\\';
      token += text[end += escapes ? 1 : 0];
    }
    take(end + 1);
    return token;
  }
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (isValue && error == std::errc()) {
    take(end - text.begin());
    return '=' + std::to_string(std::bit_cast<uint64_t>(number));
  }
  if (text.starts_with("->")) return take(2);
  const std::string word =
      take(std::max<size_t>(std::ranges::find_if_not(text, isInWord) - text.begin(), 1));
  if (word == "SymInt") return "int";
  return word == "SymBool" ? "bool" : word;
}

Tokens tokensOf(std::string_view text) {
  Tokens tokens;
  while (!text.empty()) {
    if (std::isspace(static_cast<unsigned char>(text[0])) != 0) {
      text.remove_prefix(1);
      continue;
    }
    const std::string last = tokens.empty() ? "" : tokens.back();
    const bool followsValue = tokens.size() > 1 && tokens.end()[-2].starts_with('=');
    tokens.push_back(takeToken(text, last == "=" || last == "[" || (last == "," && followsValue)));
  }
  return tokens;
}

/// Makes one token of each annotation, such as `(a! -> *)` or `!`, with its sets numbered.
Tokens withAliasesNumbered(const Tokens& tokens) {
  Tokens result;
  Tokens sets;
  const auto numberOf = [&](const std::string& set) {
    const size_t number = std::ranges::find(sets, set) - sets.begin();
    if (number == sets.size()) sets.push_back(set);
    return std::to_string(number);
  };
  for (auto at = tokens.begin(); at != tokens.end(); ++at) {
    if (*at == "!") {
      result.push_back('#' + numberOf('#' + std::to_string(sets.size())) + '!');
    } else if (*at == "(" && !result.empty() &&
               (result.back() == "Tensor" || result.back() == "]")) {
      result.emplace_back("#");
      for (++at; at != tokens.end() && *at != ")"; ++at) {
        if (*at != "->") result.back() += isInWord(at->front()) ? numberOf(*at) : *at;
      }
      if (at == tokens.end()) break;
    } else {
      result.push_back(*at);
    }
  }
  return result;
}

Tokens canonical(std::string_view text) {
  Tokens tokens = withAliasesNumbered(tokensOf(text));
  const auto open = std::ranges::find(tokens, "(");
  if (open - tokens.begin() > 2 && open[-2] == "." && open[-1] == "default") {
    tokens.erase(open - 2, open);
  }
  const auto arrow = std::ranges::find(tokens, "->");
  Tokens result(tokens.begin(), arrow);
  for (auto at = arrow; at != tokens.end(); ++at) {
    const bool startsType = at != arrow && (at[-1] == "->" || at[-1] == "(" || at[-1] == ",");
    const bool isName = isInWord(at->front()) && !startsType;
    if (!isName && *at != "(" && *at != ")") result.push_back(*at);
  }
  return result;
}

}  // namespace

bool isSameSchema(std::string_view a, std::string_view b) { return canonical(a) == canonical(b); }

}  // namespace aotc::loader
