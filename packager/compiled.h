// An artifact compiled up to the values of its parameters: what the cache keeps.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "loader/format/artifact.pb.h"
#include "packager/build.h"
#include "packager/cache.h"
#include "packager/dump.h"
#include "packager/stages.h"

namespace aotc::packager {

struct Compiled {
  /// Says nothing of the archives, the options, the labels or the extra files.
  format::Metadata metadata;
  std::string code;
  /// A library with only the preparations, for this machine, if `code` is for another family.
  std::string hostCode;
  /// The start of each build's block of weights. They point into `storage`.
  support::Pieces fixedWeights;
  std::vector<support::Mapping> storage;

  /// `metadata`, and then its other builds.
  std::vector<format::Metadata*> builds();
};

Compiled compileBuilds(const std::vector<Build>& builds, Stages& stages, Dump& dump);

/// Covers all that `compileBuilds` reads.
ir::Hash cacheKeyOf(const std::vector<Build>& builds);
std::optional<Compiled> findCompiled(const Cache& cache, const ir::Hash& key);
void storeCompiled(const Cache& cache, const ir::Hash& key, const Compiled& compiled);

/// A build's whole block of weights, given its description and its start in `compiled`. See
/// `makeBlock`.
support::Mapping prepareWeights(const Compiled& compiled, const Build& build,
                                const format::Weights& description, support::Bytes fixed,
                                bool spills);

}  // namespace aotc::packager
