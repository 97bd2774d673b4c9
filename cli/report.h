// How the commands print their reports.
#pragma once

#include <fmt/core.h>

#include <string_view>

#include "diagnostics/json.h"

namespace aotc::cli {

using diagnostics::Json;

inline void printRow(std::string_view label, std::string_view text) {
  fmt::print("{:<12}{}\n", label, text);
}

inline void printJson(const Json& report) { fmt::print("{}", diagnostics::textOf(report, 2)); }

}  // namespace aotc::cli
