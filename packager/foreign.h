// Which operators a model may call instead of compiling them, and what its artifact says of them.
#pragma once

#include "loader/format/artifact.pb.h"
#include "lowering/lower.h"
#include "packager/compile.h"

namespace aotc::packager {

/// Puts a `prim.declare` into an imported graph for each of its operators that the options let it
/// call. Throws UserError if a file of schemas or a library cannot be read.
void declareOperators(ir::Graph& graph, const CompileOptions& options);

/// Appends the schedule's calls, in the order of its steps.
void describeForeignCalls(const lowering::Lowered& lowered, format::Metadata& metadata);

/// Logs each operator that the artifact calls, with its source lines.
void logForeignCalls(const format::Metadata& metadata);

}  // namespace aotc::packager
