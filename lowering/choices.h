// A transform gives several results from the same loads, and is written as a choice among those by
// position. A CPU unrolls the choice, and so shares what its cases have in common.
#pragma once

#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

/// More would make too much code.
inline constexpr int64_t kMostCases = 36;

/// `cases[position]`.
Expr pick(const std::vector<Expr>& cases, const Sym& position);

/// Those of `variables` that pick a case of `body`: each has a fixed extent, and no load depends on
/// it. None if there would be too many cases to write out.
Index findCaseVariables(const Expr& body, const Index& variables);

/// A variable whose remainder by `cases` is such a position.
struct Chooser {
  Sym variable;
  int64_t cases;
};

/// Those of the node's own domain, each once. Loads outside the choice may depend on them.
std::vector<Chooser> findChoosers(const Expr& body);

}  // namespace aotc::lowering
