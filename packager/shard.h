// A bundle's archives, read, and their weights, pooled.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "exporter/program.h"
#include "packager/bundle.h"
#include "packager/weights.h"

namespace aotc::packager {

/// Entry points with the same path have the same one.
struct Archive {
  exporter::Program program;
  ArchivedWeights weights;
};

/// An entry point of one rank.
struct Source {
  const Bundle::Entry* entry;
  std::shared_ptr<const Archive> archive;
  /// Starts the messages about it.
  std::string origin;
  /// By graph input: a position among the shard's constants or its parameters.
  std::map<ir::Value, size_t> positions;
};

/// The entry points of one rank.
struct Shard {
  std::vector<Source> sources;
  /// Each distinct weight of the sources once. Constants are one if their values are. Parameters of
  /// different archives are one if their values are, and they also have a name in common. A name
  /// that stands for several parameters becomes "ENTRY:NAME".
  ArchivedWeights weights;
  /// Of each constant's layout and bytes.
  std::vector<ir::Hash> constantHashes;
};

/// One for each rank. They point into `bundle`. Throws UserError.
std::vector<Shard> readShards(const Bundle& bundle, const CompileOptions& options);

/// Of all their archives, in hexadecimal.
std::string hashOfArchives(const std::vector<Shard>& shards);

}  // namespace aotc::packager
