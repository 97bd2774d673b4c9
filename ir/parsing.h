// What the compiler's several small parsers have in common.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace aotc::ir {

/// In any locale.
inline bool isDigit(char c) { return c >= '0' && c <= '9'; }

inline bool isAmong(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// Without the spaces, tabs and carriage returns at its ends.
std::string_view trim(std::string_view text);

/// Removes the first line from `text`, and returns it trimmed.
std::string_view takeLine(std::string_view& text);

/// The trimmed parts between the separators that are outside brackets and quotes. A blank text has
/// none. Throws UserError if the brackets or quotes do not match.
std::vector<std::string_view> split(std::string_view text, char separator);

}  // namespace aotc::ir
