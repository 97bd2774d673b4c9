// A transform gives several results from the same loads, and is written as a choice among those by
// position. A CPU unrolls the choice, and so shares what its cases have in common.
#pragma once

#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

/// `cases[position]`.
Expr pick(const std::vector<Expr>& cases, const Sym& position);

/// A variable whose remainder by `cases` is such a position.
struct Chooser {
  Sym variable;
  int64_t cases;
};

/// Only those of the node's own domain, each once.
std::vector<Chooser> findChoosers(const Expr& body);

}  // namespace aotc::lowering
