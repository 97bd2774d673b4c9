// An artifact has a build for each of its devices and ranks, and a model is one of them.
#pragma once

#include <vector>

#include "loader/format/container.h"
#include "loader/format/metadata.h"
#include "loader/include/aotc/aotc.h"

namespace aotc::loader {

// These throw Error.

/// The first build of the wanted device and rank. The message says what there is instead.
Metadata chooseBuild(const Metadata& artifact, const aotc_load_options& options);

/// What the artifact holds of the build's block of weights: all of it, or only the fixed part if
/// the rest is external. The first piece has the fixed part, and for the CPU there is no other.
Pieces storedWeights(const Metadata& build, const container::Container& artifact);

/// Those of the tables that lie in `block`, which is the block of weights or its start.
Pieces tablesIn(Bytes block, const schema::Weights& weights);

/// They point into both arguments.
std::vector<aotc_file> listFiles(const Metadata& build, const container::Container& artifact);

}  // namespace aotc::loader
