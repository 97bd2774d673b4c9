// An archive leaves out the conversions that autocast made, and records only the dtypes of results.
#pragma once

#include <optional>

#include "lowering/names.h"

namespace aotc::lowering {

/// Whether the caller had entered autocast, which leaves no region in the graph.
bool wasTracedUnderAutocast(const Graph& graph);

/// The dtype to which autocast converted the node's floating-point tensors, if it did.
std::optional<DType> autocastType(const Graph& graph, const Node& node);

}  // namespace aotc::lowering
