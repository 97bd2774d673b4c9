// The manifest of `aotc bundle`, which docs/bundles.md describes.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "packager/bundle.h"
#include "packager/calibration_request.h"

namespace aotc::packager {

/// Its paths start where the manifest's own does.
struct Manifest {
  struct Decoder {
    /// As JSON.
    std::string table;
    std::string origin;
  };

  std::filesystem::path path;
  /// May be empty.
  std::filesystem::path output;
  CompileOptions options;
  CalibrationRequest calibration;
  bool embedsTest = false;
  /// Without what `decoder` adds.
  Bundle bundle;
  std::optional<Decoder> decoder;
};

/// Checks that the files that it names exist. Throws UserError, with the line at fault.
Manifest readManifest(const std::filesystem::path& path);

}  // namespace aotc::packager
