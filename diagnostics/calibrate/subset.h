// A part of the calibration data that is cheap enough to run many times.
#pragma once

#include <vector>

#include "diagnostics/calibrate/trial.h"

namespace aotc::diagnostics::calibrate {

/// Calls from all over `references`, shortened if need be, that take about so many `operations`.
/// Each entry point that has any keeps one. No clock is read, so that builds repeat.
std::vector<Reference> subsetOf(const std::vector<Reference>& references, double operations,
                                const Trial& observer);

}  // namespace aotc::diagnostics::calibrate
