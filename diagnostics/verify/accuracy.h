// The figures that `aotc verify` gives for each output and written input.
#pragma once

#include <string>
#include <vector>

#include "diagnostics/verify/check.h"
#include "diagnostics/verify/subject.h"

namespace aotc::diagnostics::verify {

/// Those of one call, which is named `call`, in the order of the ports. `expected` is as in
/// compare.h. If the call `isRandom`, what its sensitivity shows to be so is left out.
std::vector<Accuracy> measureCall(const Subject& subject, const Tensors& actual,
                                  const Tensors& expected, bool isRandom, const std::string& call);

/// Adds one call's figures for a result to those of earlier calls. Returns whether it is that
/// result's worst call so far.
bool accumulate(std::vector<Accuracy>& totals, const Accuracy& call);

}  // namespace aotc::diagnostics::verify
