// Calls that become part of a graph that the caller is capturing.
#pragma once

#include <memory>
#include <optional>

#include "loader/cuda/device.h"

namespace aotc::loader::cuda {

struct Capture {
  uint64_t id;
  void* graph;
};

/// None unless the stream is being captured. Throws Error.
std::optional<Capture> captureOf(const Device& device, void* stream);

/// Keeps `resource`, even beyond the model, until the graph and all that was made from it are gone
/// and `releaseOrphans` is next called. Throws Error.
void keepWithGraph(const Device& device, const Capture& capture, std::shared_ptr<void> resource);

/// Needs no Scope, and is nearly free when there are none.
void releaseOrphans();

}  // namespace aotc::loader::cuda
