#pragma once

#include <vector>

#include "lowering/schedule/schedule.h"

namespace aotc::lowering {

/// A tensor, and memory that is not the schedule's own to choose.
struct Placement {
  Value tensor;
  Buffer buffer;
};

/// Nodes to run, and the memory around them.
struct Region {
  std::vector<const Node*> nodes;
  /// The tensors that exist beforehand.
  std::vector<Placement> given;
  /// The tensors that have to end up somewhere.
  std::vector<Placement> wanted;
  /// Inputs, among `given`, that get new contents.
  std::vector<ir::Update> updates;
  /// Steps to run first, and the sites that they name.
  std::vector<Step> prologue;
  std::vector<Site> sites;
};

/// Gives each tensor a buffer and each node a step. A write is done in place wherever the old
/// contents are no longer needed. The arena is left unplanned.
Schedule schedule(const Graph& graph, const Region& region);

Sym bytesOf(const ir::Tensor& tensor);

}  // namespace aotc::lowering
