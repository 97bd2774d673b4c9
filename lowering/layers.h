// Layers: the uses of weights that the options can round or quantize.
#pragma once

#include <string>
#include <vector>

#include "lowering/dataflow.h"
#include "lowering/options.h"

namespace aotc::lowering {

struct Layer {
  /// `Other` is for reports alone: see `findOtherWeights`.
  enum class Kind : uint8_t { Linear, Convolution, Table, Other };

  Kind kind;
  /// Of its product, or of the first node that looks its rows up.
  size_t position;
  int location;
  /// The tensor that is read as its weights.
  Value tensor;
  /// Of the first weight that the tensor is made from: a parameter, if any is.
  std::string weight;
  bool isParameter;
  /// The same wherever those weights are used in the same way, in any entry point.
  std::string key;
  /// How many channels its input has. 0 for a table, and within a branch or a loop, where
  /// calibration does not look.
  int64_t channels;
  int64_t weightCount;
  /// Multiplications and additions, at the example's sizes.
  int64_t operations;
  /// Such as "float32" or "int4". Those of a table's activations are empty.
  std::string weightFormat;
  std::string activationFormat;
  /// Of a linear layer that is a grouped product: how many matrices lie side by side in its tensor.
  int64_t experts = 0;
};

/// In the graph's order. Its products have yet to be selected.
std::vector<Layer> findLayers(const Dataflow& flow);
/// The large weights that each call reads as floats, other than as those of `layers`.
std::vector<Layer> findOtherWeights(const Dataflow& flow, const std::vector<Layer>& layers);

/// Whether `--keep-float32` covers the module at this location.
bool isKept(const Graph& graph, int location, const Options& options);
/// Throws UserError for a glob of the options that matches no module of any graph.
void refuseIdleGlobs(const std::vector<const Graph*>& graphs, const Options& options);

/// The dimension of a product's left tensor along which its channels lie.
int channelAxisOf(const prim::Product& product);
/// The channel that meets the weight at `index`, in a right tensor of that shape.
Sym channelOf(const prim::Product& product, const Shape& shape, const Index& index);

}  // namespace aotc::lowering
