#pragma once

#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

/// Expressions of flat arrays, over the variables `indexOver(extents)`.
struct LoopNest {
  Shape extents;
  std::vector<Expr> exprs;
};

/// The same iterations as few and long loops with no division in them, as far as that can be had:
/// splits a variable that is divided, and merges neighbours that every index walks as one. Does
/// likewise inside reductions. If `reorder`, the loops follow the memory of the first expression.
LoopNest arrangeLoops(LoopNest nest, bool reorder);

}  // namespace aotc::lowering
