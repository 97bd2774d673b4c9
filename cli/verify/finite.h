// `aotc verify --check-finite`: finds the first NaN by watching the artifact's launches.
#pragma once

#include <vector>

#include "cli/verify/eager.h"
#include "cli/verify/report.h"
#include "cli/verify/subject.h"

namespace aotc::cli::verify {

/// Fills in the check, from the first of `choices` that the model takes. Throws UserError if it
/// takes none. `eager` and `archive` may both be null; they tell which node of a launch it was.
void checkFinite(Check& check, Subject& subject, const std::vector<Tensors>& choices, Eager* eager,
                 const Archive* archive);

}  // namespace aotc::cli::verify
