// What a diagnostic is to be run on, and how.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace aotc::diagnostics {

/// For everything that calls a model.
struct ModelOptions {
  std::filesystem::path artifact;
  std::vector<std::filesystem::path> inputs;
  std::filesystem::path weights;
  std::vector<std::filesystem::path> opLibraries;
  std::string entry;
  /// Empty means the artifact's first.
  std::string device;
  int rank = 0;
  /// 0 means the artifact's default.
  int64_t blocks = 0;
  std::string vendorLibraries = "preferred";
  int graphs = 64;
  int threads = 0;
};

/// For what can make up inputs.
struct CallOptions : ModelOptions {
  /// Names of inputs to make up, with their shapes.
  std::vector<std::pair<std::string, std::vector<int64_t>>> sizes;
};

struct VerifyOptions : CallOptions {
  /// An archive. May be empty.
  std::filesystem::path against;
  bool checksFinite = false;
  /// Tensor files and folders of them, in place of `inputs` and `sizes`.
  std::vector<std::filesystem::path> samples;
  /// For outputs and written inputs, it takes the place of the tolerances.
  std::optional<double> maxError;
  /// Even if `maxError` is met.
  bool ranksLayers = false;
};

/// For what times a model.
struct BenchmarkOptions : CallOptions {
  double seconds = 2;
  /// For each caller. Unless it is 0, it takes the place of `seconds`.
  int64_t calls = 0;
};

/// Told when a stage starts, and as it goes on.
using Progress = std::function<void(std::string_view stage)>;

}  // namespace aotc::diagnostics
