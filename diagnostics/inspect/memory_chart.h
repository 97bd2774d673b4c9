#pragma once

#include <string>
#include <vector>

#include "diagnostics/inspect/html.h"

namespace aotc::diagnostics::inspect {

/// How a page shows the buffers that a launch is the first to use.
struct LaunchLink {
  /// The id of the element to go to.
  std::string target;
  std::string classes;
};

/// The arena as SVG: launches from left to right, addresses from the bottom up, and a box for each
/// buffer. There is a link for each launch.
Html drawMemoryPlan(const Routine& routine, const std::vector<LaunchLink>& links);

/// The most bytes of the arena that are in use at once, at the example's sizes.
uint64_t peakBytes(const Routine& routine);

}  // namespace aotc::diagnostics::inspect
