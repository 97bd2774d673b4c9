// A model compiled up to the values of its parameters: what the cache keeps.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "exporter/program.h"
#include "loader/artifact.pb.h"
#include "packager/cache.h"
#include "packager/dump.h"
#include "packager/settings.h"
#include "packager/stages.h"
#include "packager/weights.h"

namespace aotc::packager {

struct Compiled {
  /// Says nothing of the archive, the options or the labels.
  format::Metadata metadata;
  /// The library. If the weights need a preparation, that is its function 0.
  std::string code;
  /// A library with only the preparation, for this machine, if `code` is for another family.
  std::string hostCode;
  /// The start of the block of weights. It points into `storage`.
  loader::Bytes fixedWeights;
  loader::Mapping storage;
};

/// Takes the program's graph.
Compiled compileProgram(exporter::Program& program, const ArchivedWeights& weights,
                        const Settings& settings, Stages& stages, Dump& dump);

/// Covers all that `compileProgram` reads.
ir::Hash cacheKeyOf(const exporter::Program& program, const ArchivedWeights& weights,
                    const Settings& settings);
std::optional<Compiled> findCompiled(const Cache& cache, const ir::Hash& key);
void storeCompiled(const Cache& cache, const ir::Hash& key, const Compiled& compiled);

/// The whole block of weights.
loader::Mapping prepareWeights(const Compiled& compiled, const ArchivedWeights& weights);

}  // namespace aotc::packager
