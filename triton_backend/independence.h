#pragma once

#include <aotc/artifact.h>

#include <string>

#include "triton_backend/signature.h"

namespace aotc::triton {

/// Empty if a row's results seem not to depend on the other rows, their number or its place among
/// them. Otherwise it gives the reason for doubt. No signature shows that, so this runs a few small
/// batches of made-up values. The model must have a batch dimension, and no state.
std::string whyRowsMayInteract(const CompiledArtifact& artifact, const Signature& signature);

}  // namespace aotc::triton
