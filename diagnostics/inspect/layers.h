// The words for layers and their precisions. As in wording.h, they are not yet safe to show.
#pragma once

#include <string>
#include <vector>

#include "packager/provenance.pb.h"

namespace aotc::diagnostics::inspect {

/// Its module, or else its weights.
std::string nameOf(const format::Layer& layer);
/// Such as "linear layer".
std::string kindOf(const format::Layer& layer);
/// Such as "int4 x int8-dynamic" for its weights and activations, or "int8" if that is all.
std::string precisionOf(const format::Layer& layer);
bool isQuantized(const format::Layer& layer);

/// Whether any layer is in another precision than float32.
bool hasNarrowLayers(const format::Provenance& provenance);

/// Layers that differ only in the first number of their names.
struct LayerGroup {
  /// Such as "blocks.{0-3,5}.mlp.up".
  std::string name;
  const format::Layer* first;
  size_t count;
};
/// In the order of their first layers.
std::vector<LayerGroup> groupLayers(const format::Provenance& provenance);

}  // namespace aotc::diagnostics::inspect
