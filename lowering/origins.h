// Follows the exported graph's nodes and tensors through the passes, so that a report can say whose
// work a launch does, and what it gives. No choice of the compiler depends on it.
#pragma once

#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

/// Whether it only picks among loaded elements and constants, as a copy, a concatenation and
/// padding do.
bool onlyMoves(const Expr& expr);

/// Whose work the node does. A location may come twice, once as computing.
std::vector<ir::Origin> originsOf(const Node& node);

/// Notes that `host` takes over that work. Call it before the expressions of `host` change.
void mergeOrigins(Node& host, const std::vector<ir::Origin>& origins);

/// Whether the node does more than move and convert elements.
bool computes(const Node& node);

/// Notes that two tensors that no write changes have the same elements in row-major order. One that
/// equals no imported tensor yet then equals the same one as the other.
void noteEqual(Graph& graph, Value a, Value b);

/// Likewise, if `result` is only `source` reshaped. It has the element at `index` of that.
void noteIfReshape(Graph& graph, Value result, Value source, const Index& index);

}  // namespace aotc::lowering
