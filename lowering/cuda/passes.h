// The passes that only a GPU's lowering runs. They leave alone whatever follows from the weights,
// since the CPU prepares that.
#pragma once

#include "lowering/names.h"

namespace aotc::lowering {

/// Whether the node is a matmul or a convolution that is better done as one than as plain loops.
bool isHeavyProduct(const Graph& graph, const Node& node);

/// Moves into each heavy product what a library can do along with it, as further arguments: a
/// `bias`, an `addend`, `relu`, and rounding to half precision.
void absorbEpilogues(Graph& graph);

/// Turns heavy products into the primitives of cuda/prims.h, and readies attention for tensor
/// cores. Linear layers that share an input become one.
void selectCudaKernels(Graph& graph);

/// Whether a library can read this operand of the node from `direct` instead of from its copy.
bool suitsLibrary(const Graph& graph, const Node& node, std::string_view operand,
                  const Expr& direct);

/// Where a loop's result is also needed in half precision, makes that its second result.
void fuseCasts(Graph& graph);

}  // namespace aotc::lowering
