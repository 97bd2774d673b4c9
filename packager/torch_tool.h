// Runs `aotc-torch`, the program beside the libtorch plug-in. The compiler never loads libtorch or
// a user's library itself, so that neither their LLVM nor their faults can reach it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace aotc::packager {

/// loader/torch/tool.cpp lists the commands. Where no plug-in is found, Python answers "schemas".
/// Throws UserError, with the program's message if it fails.
void runTorchTool(const std::string& output, const std::string& command,
                  const std::vector<std::filesystem::path>& libraries,
                  const std::vector<std::string>& arguments);

}  // namespace aotc::packager
