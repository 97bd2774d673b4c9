// From an ATen graph to schedules of kernels over planned buffers.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lowering/layers.h"
#include "lowering/options.h"
#include "lowering/schedule/schedule.h"

namespace aotc::lowering {

/// Fills a part of the artifact's block of weights, once. No pass has read the weights' values.
struct Preparation {
  struct Copy {
    Value input;
    int64_t offset;
  };
  /// The graph inputs that are stored as they lie in the archive.
  std::vector<Copy> copies;
  /// Folds and packs the others.
  Schedule schedule;
  /// The graph inputs that the schedule takes, each laid out as in the archive.
  std::vector<Value> inputs;
  /// The offsets of its results, which it gets as its state tensors.
  std::vector<int64_t> outputs;
  /// Where the part ends, for all entries.
  int64_t end = 0;
};

/// The bytes from a weight's first element in the archive to its last.
int64_t spanOf(const ir::Tensor& weight);

/// A weight that the model writes, or that it shares with an entry that does.
struct StateTensor {
  /// A position among the graph's inputs.
  size_t input;
  /// Of its first value, in the block of weights, unless that is known to be zeros.
  std::optional<int64_t> offset;
};

struct Lowered {
  Graph graph;
  /// What each call does.
  Schedule run;
  /// The start of the block, which follows from constants alone.
  Preparation fold;
  /// The rest, which is made again whenever the parameters change. It may read the start.
  Preparation prepare;
  std::vector<StateTensor> state;
  /// For reports. Their positions and tensors are no longer those of the graph.
  std::vector<Layer> layers;
};

/// Is told of each stage as it ends: its name, its file extension, and how to get its text.
using StageObserver = std::function<void(std::string_view name, std::string_view extension,
                                         const std::function<std::string()>& text)>;

/// What lowering may know of a weight.
struct WeightFacts {
  /// Weights that have the same one, in any entries, always have the same layout and values.
  ir::Hash identity;
  bool isZeros = false;
  /// Weights that have the same one, if any, are state in all entries once one of them writes.
  std::string sharedAs;
};

/// One of the graphs that share a block of weights.
struct EntryGraph {
  Graph graph;
  /// By graph input. One that is left out is like no other.
  std::map<Value, WeightFacts> weights;
  /// Starts the messages about it, unless it is empty.
  std::string origin;
  StageObserver observe;
  /// As in `allocateEachBuffer`.
  bool allocatesEachBuffer = false;
};

/// Throws UserError if a graph has something that cannot be compiled.
std::vector<Lowered> lower(std::vector<EntryGraph> entries, const Options& options);

/// The ATen operators that compile natively, sorted, each with its parameters. Their in-place forms
/// compile too.
std::vector<std::string> supportedOperators();

}  // namespace aotc::lowering
