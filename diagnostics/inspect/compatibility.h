// Whether an artifact can take the place of an older one, with no change to callers or to hosts.
#pragma once

#include <string>
#include <vector>

#include "diagnostics/inspect/subject.h"

namespace aotc::diagnostics::inspect {

/// Each cause for which it cannot, once. Both are artifacts. Throws UserError.
std::vector<std::string> findIncompatibilities(const Subject& fresh, const Subject& old);

/// The part of that which concerns the inputs and outputs of one entry point.
std::vector<std::string> compareSignatures(const Routine& fresh, const Routine& old);

}  // namespace aotc::diagnostics::inspect
