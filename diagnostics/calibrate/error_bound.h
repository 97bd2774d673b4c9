// `--max-error`: the search for the layers that have to stay float.
#pragma once

#include <string>
#include <vector>

#include "diagnostics/calibrate/trial.h"

namespace aotc::diagnostics::calibrate {

/// The model, and what has been seen of it.
struct Evidence {
  const packager::Bundle& bundle;
  const packager::CompileOptions& options;
  const Trial& observer;
  const std::vector<Reference>& references;
};

/// Marks the most harmful layers as `staysFloat`, until the `OutputError` is at most `bound`.
/// Returns lines that say which, and why. Throws UserError if nothing would be left to quantize.
std::string boundError(double bound, const Evidence& evidence, lowering::Calibration& calibration);

}  // namespace aotc::diagnostics::calibrate
