// The forms in which `aotc inspect` shows its subject.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnostics/inspect/subject.h"

namespace aotc::diagnostics::inspect {

/// For a terminal. The model's own text cannot control that.
std::string summaryOf(const Subject& subject);

/// `incompatibilities` is set if the subject was compared with an older artifact.
std::string jsonOf(const Subject& subject,
                   const std::optional<std::vector<std::string>>& incompatibilities);

/// HTML that has no script, and refers to no other file.
std::string pageOf(const Subject& subject);

}  // namespace aotc::diagnostics::inspect
