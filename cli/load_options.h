// How the commands that call a model load it.
#pragma once

#include <aotc/artifact.h>

#include "cli/commands.h"

namespace aotc::loader {
class Model;
}

namespace aotc::cli {

/// Warnings go to the log. Throws if there is no such device.
LoadOptions loadOptionsFor(const ModelOptions& options);

/// For the commands that reach below the public API. Throws support::Error too.
std::shared_ptr<loader::Model> loadModel(const ModelOptions& options, bool defersDevice = false);

}  // namespace aotc::cli
