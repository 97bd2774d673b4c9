// Tensors in .npy, .npz and .safetensors files. Reading goes by the contents, and writing by the
// extension. Failures throw UserError.
#pragma once

#include <aotc/artifact.h>

#include <filesystem>
#include <vector>

#include "exporter/pt2/zip.h"

namespace aotc::diagnostics {

struct TensorFile {
  /// Read-only. An .npy gives one with no name, as does each of NumPy's `arr_0`, `arr_1` and so on.
  std::vector<Argument> tensors;
};

TensorFile readTensors(const std::filesystem::path& path);
/// Likewise, given the file's bytes.
TensorFile parseTensors(const std::filesystem::path& path, const exporter::Bytes& bytes);

/// Whether it has one of those extensions.
bool isNamedAsTensors(const std::filesystem::path& path);

/// Throws unless such a file can hold these tensors.
void checkWritable(const std::filesystem::path& path, const std::vector<Port>& ports);
void writeTensors(const std::filesystem::path& path, const std::vector<Argument>& tensors);

/// The elements in row-major order.
std::vector<std::byte> rowMajorCopy(const Tensor& tensor);

}  // namespace aotc::diagnostics
