// `aotc verify --against`: the artifact beside eager, at several sizes and over several calls.
#pragma once

#include "diagnostics/verify/check.h"
#include "diagnostics/verify/inputs.h"

namespace aotc::diagnostics::verify {

/// Fills in the check. Throws UserError if no call could be compared.
void compareWithEager(Check& check, Subject& subject, Eager& eager, const Archive& archive,
                      const Inputs& inputs, const VerifyOptions& options, const Progress& progress);

}  // namespace aotc::diagnostics::verify
