// Tables: large weights of which a call looks up a few rows, such as embeddings.
#pragma once

#include <vector>

#include "lowering/schedule/schedule.h"

namespace aotc::lowering {

inline constexpr int64_t kLeastTableBytes = int64_t{1} << 20;

/// Whether a position, which is known only at run time, selects the row that the load is from.
using SelectsRow = std::function<bool(const Expr& load, const Sym& position)>;

/// Whether the fields of a node or a kernel read `table` only in rows that are so selected.
bool onlyLooksUp(const Arg::Record& fields, Value table, const SelectsRow& selectsRow);

/// The buffers of weights that these schedules only look up, each once, in the block's order. Rows
/// that are short, or very long, leave few of a buffer's pages untouched, so it is left out.
std::vector<Buffer> findTables(const std::vector<const Schedule*>& schedules);

}  // namespace aotc::lowering
