#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/text.h"
#include "lowering/lower.h"

namespace aotc::lowering {

inline Lowered lowerText(std::string_view text) {
  return std::move(lower({{.graph = ir::parse(text), .observe = [](auto&&...) {}}}, {})[0]);
}

/// The kind of each kernel that the schedule launches, in order.
inline std::vector<std::string> launchesOf(const Schedule& schedule) {
  std::vector<std::string> kinds;
  for (const Step& step : schedule.steps) {
    const auto* launch = std::get_if<Launch>(&step.action);
    if (launch != nullptr) kinds.emplace_back(kindOf(schedule.kernels[launch->kernel]));
  }
  return kinds;
}

}  // namespace aotc::lowering
