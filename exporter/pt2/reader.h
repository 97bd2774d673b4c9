#pragma once

#include <filesystem>

#include "exporter/program.h"

namespace aotc::exporter {

/// Reads an archive written by `torch.export.save`. Weights are mapped, not copied. Throws
/// UserError if the file is damaged or is something else, saying what it is and what to do.
Program readArchive(const std::filesystem::path& path);

}  // namespace aotc::exporter
