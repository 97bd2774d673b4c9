#pragma once

#include <functional>

#include "lowering/names.h"

namespace aotc::lowering {

/// Makes the node compute, rather than load, each tensor for which `bodyOf` gives a body. A scatter
/// keeps its base.
void inlineInto(const Graph& graph, Node& node, const std::function<const Expr*(Value)>& bodyOf);

/// How many distinct subexpressions there are.
int sizeOf(const Expr& expr);

/// How deeply divisions nest in its indices. Each reshape of a permuted tensor adds a level, and
/// multiplies the coefficients, so past `kDeepestDivision` a tensor is stored instead.
int divisionDepth(const Expr& expr);
inline constexpr int kDeepestDivision = 4;

}  // namespace aotc::lowering
