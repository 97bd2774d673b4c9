// JSON as artifacts spell it.
#pragma once

#include <string>
#include <string_view>

namespace aotc::loader {

/// As `json.dump(indent)`, but every control character has its long escape, such as \u000a for a
/// newline. Checksums cover this text, so its spelling stays.
template <typename Json>
std::string dumpJson(const Json& json, int indent = -1) {
  constexpr std::string_view kShort = "btnfr";
  constexpr std::string_view kLastDigit = "89acd";
  const std::string text = json.dump(indent, ' ', false, Json::error_handler_t::replace);
  std::string result;
  bool isEscaped = false;
  for (const char c : text) {
    const size_t at = isEscaped ? kShort.find(c) : std::string_view::npos;
    if (at != std::string_view::npos) result += "u000";
    result += at != std::string_view::npos ? kLastDigit[at] : c;
    isEscaped = !isEscaped && c == '\\';
  }
  return result;
}

}  // namespace aotc::loader
