// `aotc verify --against`: the artifact beside eager, at several sizes and over several calls.
#pragma once

#include "cli/verify/inputs.h"
#include "cli/verify/report.h"

namespace aotc::cli::verify {

/// Fills in the check. Throws UserError if no call could be compared.
void compareWithEager(Check& check, Subject& subject, Eager& eager, const Archive& archive,
                      const Inputs& inputs, const ModelOptions& options);

}  // namespace aotc::cli::verify
