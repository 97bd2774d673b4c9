#pragma once

#include "lowering/foreign/schema.h"

namespace aotc::lowering::foreign {

/// Replaces each `auto_functionalized`, `auto_functionalized_v2` and `with_effects` of an imported
/// graph with a direct call of its operator, on clones of what that writes. Later passes drop those
/// clones where they can, and keep every call in order. Throws UserError if one is malformed.
void unwrapOperators(Graph& graph, const Schemas& schemas);

}  // namespace aotc::lowering::foreign
