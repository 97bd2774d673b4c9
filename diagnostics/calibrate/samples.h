// The user's calibration data, before it meets a model. Failures throw UserError.
#pragma once

#include <aotc/artifact.h>

#include <filesystem>
#include <string>
#include <vector>

namespace aotc::diagnostics::calibrate {

struct Sample {
  /// Such as "data/a.npz" or "data/a.npz, rows 8 to 15". It starts the messages about the sample.
  std::string origin;
  /// Read-only, and named as `readTensors` names them.
  std::vector<Argument> tensors;
};

/// Each folder gives way to its tensor files, in the order of their names. It must have one.
std::vector<std::filesystem::path> listSampleFiles(const std::vector<std::filesystem::path>& paths);

Sample readSample(const std::filesystem::path& file);

/// A read-only view of `count` positions along an axis.
Tensor narrowed(const Tensor& tensor, size_t axis, int64_t start, int64_t count);

}  // namespace aotc::diagnostics::calibrate
