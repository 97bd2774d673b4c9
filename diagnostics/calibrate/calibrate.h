// `--calibration` and `--max-error`: running the model on the user's data, to tell the compiler how
// to quantize it. Failures throw UserError.
#pragma once

#include <memory>
#include <string>

#include "packager/bundle.h"
#include "packager/calibration_request.h"

namespace aotc::diagnostics::calibrate {

/// Throws unless the request suits the options, whatever the model. It may be empty.
void checkRequest(const packager::CalibrationRequest& request,
                  const packager::CompileOptions& options);

struct Outcome {
  /// For `CompileOptions::calibration`. Null if the request has no samples.
  std::shared_ptr<const lowering::Calibration> calibration;
  /// Lines on what `--max-error` did.
  std::string report;
};

/// The request has passed that check.
Outcome calibrate(const packager::CalibrationRequest& request, const packager::Bundle& bundle,
                  const packager::CompileOptions& options);

}  // namespace aotc::diagnostics::calibrate
