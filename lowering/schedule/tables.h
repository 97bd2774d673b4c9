// Tables: large weights of which a call looks up a few rows, such as embeddings.
#pragma once

#include <vector>

#include "lowering/schedule/schedule.h"

namespace aotc::lowering {

/// Looks a table's rows up in its packed copy, where a product needs one, so that an embedding that
/// is also an output projection is stored once.
void tieTables(Graph& graph);

/// The buffers of weights that these schedules only look up, each once, in the block's order. Rows
/// that are short, or very long, leave few of a buffer's pages untouched, so it is left out.
std::vector<Buffer> findTables(const std::vector<const Schedule*>& schedules);

}  // namespace aotc::lowering
