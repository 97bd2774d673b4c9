// Opens the libtorch plug-in, and libraries of operators. Neither is ever closed, since libtorch
// cannot be unloaded.
#pragma once

#include <filesystem>

#include "loader/torch/plugin.h"

namespace aotc::loader {

/// AOTC_TORCH_PLUGIN, or else the plug-in that was built or installed with this code. Failing both,
/// its bare name.
std::filesystem::path findTorchPlugin();

/// Throws Error if there is none, or if it was built for another torch.
const aotc_torch_plugin& openTorchPlugin();

/// Loads a library that registers operators with libtorch. Throws Error.
void loadOperatorLibrary(const char* path);

}  // namespace aotc::loader
