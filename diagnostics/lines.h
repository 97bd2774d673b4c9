// Keeps the lines of a report within a wide terminal. The JSON has everything in full.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace aotc::diagnostics {

constexpr size_t kLineWidth = 160;

/// One line or more, broken after commas if it can be, and otherwise at spaces.
std::vector<std::string> wrapped(std::string_view text, size_t width);

/// Ends a row of a table with a place, such as "model.py:41: y = self.dense(x)", and a newline.
/// Long code is cut short. If the row leaves little room, the place goes below it, at column
/// `indent`.
std::string withPlace(std::string row, std::string_view place, size_t indent);

/// The factors of a kernel's extents, such as "s0" and "(s1 + 1)" for "s0 x (s1 + 1)".
std::vector<std::string> splitExtents(std::string_view extents);

}  // namespace aotc::diagnostics
