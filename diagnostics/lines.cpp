#include "diagnostics/lines.h"

#include <algorithm>

namespace aotc::diagnostics {
namespace {

constexpr std::string_view kEllipsis = "...";

/// The last position up to `at` that is not within a character of UTF-8.
size_t boundaryUpTo(std::string_view text, size_t at) {
  while (at > 0 && (text[at] & 0xc0) == 0x80) --at;
  return at;
}

}  // namespace

std::vector<std::string> wrapped(std::string_view text, size_t width) {
  std::vector<std::string> lines;
  while (text.size() > width) {
    const size_t comma = text.rfind(", ", width - 1);
    const size_t space = comma != std::string_view::npos ? comma + 1 : text.rfind(' ', width);
    if (space == std::string_view::npos) break;
    lines.emplace_back(text.substr(0, space));
    text.remove_prefix(space + 1);
  }
  lines.emplace_back(text);
  return lines;
}

std::string withPlace(std::string row, std::string_view place, size_t indent) {
  constexpr size_t kLeastCode = 16;
  // The file and the line, or a place that has no code, stay whole.
  const size_t least = std::min(
      place.size(), std::min(place.find(": "), place.size()) + kLeastCode + kEllipsis.size());
  size_t column = row.size();
  if (column + least > kLineWidth && !place.empty()) {
    column = std::min(indent, kLineWidth - std::min(least, kLineWidth));
    row.erase(row.find_last_not_of(' ') + 1).append("\n").append(column, ' ');
  }
  const size_t room = std::max(least, kLineWidth - std::min(column, kLineWidth));
  if (place.size() <= room) {
    row += place;
  } else {
    row.append(place.substr(0, boundaryUpTo(place, room - kEllipsis.size()))).append(kEllipsis);
  }
  return row.erase(row.find_last_not_of(' ') + 1) + '\n';
}

std::vector<std::string> splitExtents(std::string_view extents) {
  constexpr std::string_view kTimes = " x ";
  std::vector<std::string> factors;
  for (size_t end = 0; end != std::string_view::npos;) {
    end = extents.find(kTimes);
    factors.emplace_back(extents.substr(0, end));
    if (end != std::string_view::npos) extents.remove_prefix(end + kTimes.size());
  }
  return factors;
}

}  // namespace aotc::diagnostics
