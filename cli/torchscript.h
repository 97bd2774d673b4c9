#pragma once

#include <filesystem>
#include <vector>

#include "packager/compile.h"

namespace aotc::cli {

/// As `packager::compile`, for a TorchScript model, which the libtorch plug-in traces on the
/// tensors in the files `inputs`.
void compileTorchScript(const std::filesystem::path& model,
                        const std::vector<std::filesystem::path>& inputs,
                        const std::filesystem::path& output,
                        const packager::CompileOptions& options);

}  // namespace aotc::cli
