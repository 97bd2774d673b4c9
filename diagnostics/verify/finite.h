// `aotc verify --check-finite`: finds the first NaN by watching the artifact's launches.
#pragma once

#include <vector>

#include "diagnostics/verify/check.h"
#include "diagnostics/verify/eager.h"
#include "diagnostics/verify/inputs.h"
#include "diagnostics/verify/subject.h"

namespace aotc::diagnostics::verify {

/// Fills in the check, from the first of `choices` that the model takes. Throws UserError if it
/// takes none. `eager` and `archive` may both be null; they tell which node of a launch it was.
void checkFinite(Check& check, Subject& subject, const std::vector<Tensors>& choices, Eager* eager,
                 const Archive* archive);

/// Likewise on each of the samples, all of which the model must take.
void checkFiniteOnSamples(Check& check, Subject& subject, const std::vector<SampleCall>& samples,
                          Eager* eager, const Archive* archive, const Progress& progress);

}  // namespace aotc::diagnostics::verify
