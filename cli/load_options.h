// How the commands that call a model load it.
#pragma once

#include <aotc/artifact.h>

#include "cli/commands.h"

namespace aotc::cli {

/// Warnings go to the log. Throws if there is no such device.
LoadOptions loadOptionsFor(const ModelOptions& options);

}  // namespace aotc::cli
