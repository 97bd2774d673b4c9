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

/// The tensor of the state dict whose storage a constant views, or null. torch saves constants
/// apart, each with a copy of its whole storage. With no annotations, that shows a view only if the
/// constant is laid out as no tensor of its own would be.
const NamedWeight* ownerOf(const NamedWeight& constant, const std::vector<NamedWeight>& weights,
                           const Annotations& annotations);

/// Whether each element of `view` is one of `owner`, which has the same storage.
bool liesWithin(const StoredTensor& view, const StoredTensor& owner);

/// Given one tensor for two inputs, tracing reads only one of them. Adds a check that they are
/// equal, which is all that the graph is right for.
void checkRepeatedInputs(const Archive& archive, Program& program);

}  // namespace aotc::exporter
