// The IR as text. The form is unstable: it is for dumps and tests.
#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

namespace aotc::ir {

/// Prints all that `parse` needs to rebuild the graph, with locations as comments.
std::string print(const Graph& graph);
/// Prints an expression on its own. Tensors appear as %0, %1, ... by id.
std::string print(const Expr& expr);

/// Throws UserError, with the line and column, if the text is malformed.
Graph parse(std::string_view text);

}  // namespace aotc::ir
