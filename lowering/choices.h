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

/// A variable whose remainder by `cases` tells apart results of the same loads.
struct Chooser {
  Sym variable;
  int64_t cases;
  /// Whether that remainder is the position of a `pick`, outside which loads may depend on it.
  bool picks;
  /// Whether the variable has a fixed extent, and no load at all depends on it.
  bool movesNoLoad;
};

/// Among the variables of the node's own domain, in their order. Each is of one kind, or of both.
/// Those that move no load count as such only if their cases are few enough to write out.
std::vector<Chooser> findChoosers(const Expr& body);

/// Whether any of them `picks`.
bool isTransform(const Expr& body);
/// The variables of those that move no load.
Index caseVariablesOf(const std::vector<Chooser>& choosers);

}  // namespace aotc::lowering
