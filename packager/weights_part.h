#pragma once

#include <vector>

#include "loader/format/artifact.pb.h"
#include "support/file.h"

namespace aotc::packager {

/// The contents of weights.bin, given what the artifact holds of each build's block. Records in
/// each build where its block lies. A block for the CPU is used in place, so it is stored whole.
/// One for a GPU is copied anyway, so a tensor of it that is already stored is not stored again.
support::Pieces layOutWeights(const std::vector<format::Metadata*>& builds,
                              const support::Pieces& blocks);

}  // namespace aotc::packager
