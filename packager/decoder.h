#pragma once

#include "packager/manifest.h"
#include "support/scratch_directory.h"

namespace aotc::packager {

/// Has Python export the manifest's decoder into `scratch`, and adds its entry points, files and
/// labels. The manifest's own files and labels take precedence. Throws UserError.
void addDecoder(Manifest& manifest, const support::ScratchDirectory& scratch);

}  // namespace aotc::packager
