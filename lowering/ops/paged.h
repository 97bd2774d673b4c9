#pragma once

#include "lowering/ops/table.h"

namespace aotc::lowering {

/// The operators of a paged KV cache, which `aotc.ops` defines for PyTorch.
void addPagedOperators(OperatorTable& ops);

}  // namespace aotc::lowering
