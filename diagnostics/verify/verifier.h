// Which checks `aotc verify` makes, and in what order.
#pragma once

#include <vector>

#include "diagnostics/options.h"
#include "diagnostics/verify/check.h"

namespace aotc::diagnostics::verify {

/// What goes wrong within a check is that check's result. Throws if the artifact has no such
/// device, rank or entry point.
std::vector<Check> runChecks(const VerifyOptions& options, const Progress& progress);

}  // namespace aotc::diagnostics::verify
