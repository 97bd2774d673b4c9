#pragma once

#include <filesystem>
#include <vector>

#include "exporter/program.h"
#include "exporter/pt2/stored_tensor.h"

namespace aotc::exporter {

/// Reads an archive written by `torch.export.save`. Weights are mapped, not copied. Throws
/// UserError if the file is damaged or is something else, saying what it is and what to do.
Program readArchive(const std::filesystem::path& path);

/// The example that the archive was exported with: a tensor for each graph input of role Argument,
/// in order, a Python scalar having rank 0. Empty if it was not saved. Throws UserError as above,
/// and if the example holds an object that only Python could rebuild.
std::vector<StoredTensor> readSampleInputs(const std::filesystem::path& path);

}  // namespace aotc::exporter
