// From an ATen graph to schedules of kernels over planned buffers.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "lowering/schedule.h"

namespace aotc::lowering {

/// A tensor in the artifact's block of weights.
struct StoredTensor {
  int64_t offset;
  int64_t bytes;
  /// The graph input whose bytes are stored as they lie in the archive. Without one, this is the
  /// next state tensor of the `prepare` schedule.
  std::optional<Value> original;
};

/// A weight that the model writes.
struct StateTensor {
  /// A position among the graph's inputs.
  size_t input;
  /// Of its first value, in the block of weights.
  int64_t offset;
};

struct Lowered {
  Graph graph;
  /// What each call does.
  Schedule run;
  /// Folds and packs the weights, once. No pass has read their values.
  Schedule prepare;
  /// The graph inputs that `prepare` takes, each as a pointer to its first element in the archive.
  std::vector<Value> prepareInputs;
  /// In order of offset.
  std::vector<StoredTensor> weights;
  std::vector<StateTensor> state;
};

/// Is told of each stage as it ends: its name, its file extension, and how to get its text.
using StageObserver = std::function<void(std::string_view name, std::string_view extension,
                                         const std::function<std::string()>& text)>;

/// Throws UserError if the graph has something that cannot be compiled.
Lowered lower(Graph graph, const StageObserver& observe);

/// The ATen operators that compile natively, sorted, each with its parameters. Their in-place forms
/// compile too.
std::vector<std::string> supportedOperators();

}  // namespace aotc::lowering
