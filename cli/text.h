#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace aotc::cli {

/// Such as "102.4 MB".
inline std::string formatBytes(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size < 1e3) return fmt::format("{} B", bytes);
  if (size < 1e6) return fmt::format("{:.1f} kB", size / 1e3);
  if (size < 1e9) return fmt::format("{:.1f} MB", size / 1e6);
  return fmt::format("{:.2f} GB", size / 1e9);
}

}  // namespace aotc::cli
