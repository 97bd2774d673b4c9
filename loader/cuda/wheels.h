// Where NVIDIA's wheels keep cuBLASLt and cuDNN.
#pragma once

#include <filesystem>
#include <vector>

namespace aotc::loader::cuda {

/// The folders `nvidia/*/lib` of the Python environment that this library is installed in, and then
/// of the active one.
std::vector<std::filesystem::path> findWheelFolders();

}  // namespace aotc::loader::cuda
