// Finds the first value in which an artifact departs from eager, by watching its launches.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "diagnostics/verify/eager.h"
#include "diagnostics/verify/subject.h"

namespace aotc::diagnostics::verify {

/// For each of the artifact's nodes, the position of the archive's that stands in its place, if any
/// does. Names are no guide, since an edit renumbers those after it.
using Alignment = std::vector<std::optional<size_t>>;
Alignment align(const format::Provenance& artifact, const format::Provenance& archive);

/// Makes a call from `state`, and shows each of the archive's values that it stores. Of a loop,
/// only the first step is seen.
Outcome watchValues(Subject& subject, const Archive& archive, const Tensors& inputs,
                    const Tensors& state,
                    const std::function<void(ir::Value, const ObservedTensor&)>& see);

/// Values are the archive's.
struct Divergence {
  /// Those that were seen to be right before it.
  std::set<ir::Value> agreeing;
  /// None if every value that was stored is right.
  std::optional<ir::Value> first;
  /// Whether each side has a NaN in that.
  bool isNanInArtifact = false;
  bool isNanInEager = false;
};

/// `inputs` and `state` are those of eager's last call.
Divergence findDivergence(Subject& subject, Eager& eager, const Archive& archive,
                          const Tensors& inputs, const Tensors& state);

}  // namespace aotc::diagnostics::verify
