// Sizes and times, as a person reads them.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace aotc::diagnostics {

/// Such as "102.4 MB".
inline std::string formatBytes(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size < 1e3) return fmt::format("{} B", bytes);
  if (size < 1e6) return fmt::format("{:.1f} kB", size / 1e3);
  if (size < 1e9) return fmt::format("{:.1f} MB", size / 1e6);
  return fmt::format("{:.2f} GB", size / 1e9);
}

/// Such as "12.35 ms".
inline std::string formatTime(double milliseconds) {
  if (milliseconds < 1) return fmt::format("{:.2f} us", milliseconds * 1e3);
  if (milliseconds < 1e3) return fmt::format("{:.2f} ms", milliseconds);
  return fmt::format("{:.2f} s", milliseconds / 1e3);
}

}  // namespace aotc::diagnostics
