#pragma once

#include "ir/graph.h"
#include "packager/bundle.h"

namespace aotc::packager {

/// The imported graph, with numbers for the symbols that `sizes` determine. Throws UserError if the
/// graph does not take such inputs.
ir::Graph specialize(ir::Graph graph, const Bundle::Sizes& sizes);

}  // namespace aotc::packager
