// From a sample to the calls that a model can take.
#pragma once

#include <cstddef>
#include <vector>

#include "diagnostics/calibrate/samples.h"

namespace aotc::diagnostics::calibrate {

struct Call {
  /// The part of a sample that it is made from.
  Sample sample;
  /// A position among the entry points.
  size_t entry;
  /// One for each of its ports, in order.
  std::vector<Argument> inputs;
};

/// Several if the sample has more rows than the entry point takes. Throws UserError, which does not
/// name the sample, if the names, dtypes or sizes do not fit.
std::vector<Call> callsOf(const Sample& sample, size_t entry, const CompiledArtifact& model);
/// The same, given the entry point's signature, and what `blockSizeIn` finds.
std::vector<Call> callsOf(const Sample& sample, size_t entry, const Entry& signature,
                          int64_t blockSize);

/// Those of every entry point that it fits. Throws UserError if there is none.
std::vector<Call> callsOf(const Sample& sample, const CompiledArtifact& model);

}  // namespace aotc::diagnostics::calibrate
