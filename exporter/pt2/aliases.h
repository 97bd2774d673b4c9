// Tensors that were one, or shared memory, while the model was traced.
#pragma once

#include <string>
#include <vector>

#include "exporter/program.h"
#include "exporter/pt2/annotations.h"
#include "exporter/pt2/pickle.h"

namespace aotc::exporter {

/// A weight as the archive has it.
struct NamedWeight {
  std::string name;
  ir::Role role;
  ir::Value value;
  StoredTensor stored;
};

/// What a constant has in common with the state dict. torch saves constants apart, each with a copy
/// of its whole storage, so with no annotations only equal bytes and a view's layout show it.
struct Sharing {
  /// Those that have some of its elements, or that a layout says may have.
  std::vector<const NamedWeight*> sharers;
  /// The one of them of which it can be taken as a view, if that is sure.
  const NamedWeight* owner = nullptr;
  /// Any that it may view, however little shows it.
  const NamedWeight* suspect = nullptr;
  /// Otherwise the storages may be equal by chance.
  bool isSure = false;
};

Sharing sharingOf(const NamedWeight& constant, const std::vector<NamedWeight>& weights,
                  const Annotations& annotations);

/// Given one tensor for two inputs, or a weight for an input, tracing reads only one of them. Adds
/// a check that they are equal, which is all that the graph is right for, or else a warning.
void checkRepeatedInputs(const Archive& archive, const std::vector<NamedWeight>& weights,
                         Program& program);

}  // namespace aotc::exporter
