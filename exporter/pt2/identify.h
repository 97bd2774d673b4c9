// Tells the user what a file is, when it is not the archive that we expected.
#pragma once

#include <filesystem>
#include <string>

#include "exporter/pt2/zip.h"

namespace aotc::exporter {

/// Opens a file that has to be a zip archive. If it is not, throws a UserError that says what it
/// is.
Zip openZip(const std::filesystem::path& path);

/// Throws a UserError that says what `zip`, which holds no exported program, is.
[[noreturn]] void refuseZip(const Zip& zip);

}  // namespace aotc::exporter
