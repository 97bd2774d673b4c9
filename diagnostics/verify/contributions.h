// Splits the error of a result among the layers that cause it.
//
// Eager makes the call again and again, and each time takes one more of the values that the
// artifact stored in place of its own. What the result then moves by is owed to the nodes between
// that value and the earlier ones. The moves add up to the whole error, and no layer is charged for
// what it only passes on.
#pragma once

#include <vector>

#include "diagnostics/options.h"
#include "diagnostics/verify/check.h"
#include "diagnostics/verify/eager.h"
#include "diagnostics/verify/subject.h"

namespace aotc::diagnostics::verify {

/// The largest first. `result` is the key of an output or a written input. Throws UserError.
std::vector<Contribution> findContributions(Subject& subject, Eager& eager, const Archive& archive,
                                            const Tensors& inputs, const Tensors& state,
                                            const std::string& result, const Progress& progress);

}  // namespace aotc::diagnostics::verify
