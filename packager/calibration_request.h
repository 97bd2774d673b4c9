#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace aotc::packager {

/// `--calibration` and `--max-error`, which diagnostics/calibrate/ turns into a `Calibration`.
struct CalibrationRequest {
  /// Tensor files, and folders of them.
  std::vector<std::filesystem::path> samples;
  /// Positive and finite.
  std::optional<double> maxError;
};

}  // namespace aotc::packager
