// Which targets this machine runs.
#pragma once

#include <string_view>

#include "loader/format/targets.h"

namespace aotc::loader {

/// What this processor has, less what `AOTC_DISABLE_CPU_FEATURES` names. Throws if that has an
/// unknown name.
Features hostFeatures();

/// Whether code for a target such as "x86-64-v3" runs here. False for an unknown name.
bool canRun(std::string_view target);

Family hostFamily();

/// The best target that runs here.
std::string_view hostTarget();

}  // namespace aotc::loader
