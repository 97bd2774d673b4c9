// Loads the model that the options name.
#pragma once

#include <aotc/artifact.h>

#include "diagnostics/options.h"

namespace aotc::loader {
class Model;
}

namespace aotc::diagnostics {

/// Warnings go to the log. Throws if there is no such device.
LoadOptions loadOptionsFor(const ModelOptions& options);

/// For what reaches below the public API. Throws support::Error too.
std::shared_ptr<loader::Model> loadModel(const ModelOptions& options, bool defersDevice = false);

}  // namespace aotc::diagnostics
