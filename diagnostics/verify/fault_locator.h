// Narrows a divergence down to a node. A launch may do the work of several, whose values are never
// stored, so this goes by what else is known of them.
#pragma once

#include "diagnostics/options.h"
#include "diagnostics/verify/check.h"
#include "diagnostics/verify/divergence.h"

namespace aotc::diagnostics::verify {

/// Fills in the check's nodes and reason. `result` is the key of the result that differs, if one
/// does.
void locateFault(Check& check, const Divergence& divergence, const std::string& result,
                 const Subject& subject, Eager& eager, const Archive& archive,
                 const ModelOptions& options);

/// Moves to the front those whose operators can make a NaN from finite numbers, and counts them.
size_t rankForNan(std::vector<Suspect>& nodes);

}  // namespace aotc::diagnostics::verify
