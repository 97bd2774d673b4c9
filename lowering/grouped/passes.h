// The passes that begin and end a grouped product's time as a wide one. See groups.h.
#pragma once

#include "lowering/names.h"
#include "lowering/options.h"

namespace aotc::lowering::grouped {

/// Makes a grouped product of a batched one over a stack of weights, where the model gathers its
/// matrices from that, where it gates its rows, or where the weights are or will be codes.
void findGroups(Graph& graph, const Options& options);

/// Leaves each row of a selected product, and of what follows it, only the columns that are picked.
/// The product's right operand then looks its matrix up by the row.
void narrowGroups(Graph& graph);

}  // namespace aotc::lowering::grouped
