// How a failure is told: to a person, or as JSON if AOTC_ERROR_FORMAT is "json".
#pragma once

namespace aotc::cli {

/// Writes the exception that is being handled to standard error. Returns the exit status.
int reportFailure();

}  // namespace aotc::cli
