// What `--quantize` has covered.
#pragma once

#include <string>

#include "loader/format/artifact.pb.h"

namespace aotc::diagnostics::inspect {

/// A line for what each of an artifact's devices has quantized, and one for any layers that have
/// stayed float. Throws UserError.
std::string coverageOf(const format::Metadata& metadata);

}  // namespace aotc::diagnostics::inspect
