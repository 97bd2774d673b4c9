// The passes, in order.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "lowering/names.h"
#include "lowering/options.h"

namespace aotc::lowering {

struct Pass {
  /// As dumps and errors have it.
  std::string_view name;
  std::function<void(Graph&)> change;

  /// Changes the graph. If it did change, removes what that leaves dead, and verifies the rest.
  void run(Graph& graph) const;
};

/// From an imported graph to one of primitives, with no views and no writes.
std::vector<Pass> passesToPrimitives();
/// From there to one whose layers all state their precision.
std::vector<Pass> passesToLayers(const Options& options);
/// From there to a graph in which each node that computes is one kernel.
std::vector<Pass> passesToKernels(const Options& options);

}  // namespace aotc::lowering
