// The passes over a graph, in the order in which `lower` runs them.
#pragma once

#include "lowering/names.h"
#include "lowering/options.h"

namespace aotc::lowering {

/// Turns ATen operators into primitives. Each result of the graph becomes a tensor of its own, laid
/// out as eager's. Throws UserError, listing every node that cannot be compiled.
void decompose(Graph& graph);

/// Removes views' aliasing and all writes. What was written to an input becomes an update.
void functionalize(Graph& graph);

/// Merges equal nodes, and removes those that nothing needs.
void simplify(Graph& graph);

/// Moves a constant scale for each channel, which is what batch norm leaves, into the weights of
/// the convolution before it.
void foldScales(Graph& graph);

/// Turns each matmul and convolution into a `prim.gemm` over packed operands, or into plain loops.
void selectCpuKernels(Graph& graph);

/// Reads through nodes that only index, convert or count, so that they are never stored.
void inlineViews(Graph& graph);

/// Turns a choice between one new slice and the rest of a tensor that is being updated into a write
/// of that slice.
void recoverWrites(Graph& graph);

/// Gives every tensor that we store an order of dimensions, and drops the copy before a
/// product where its source already lies as the kernel needs.
void chooseLayouts(Graph& graph);

/// Inlines a node into its only reader, unless that would compute an element twice.
void fuseLoops(Graph& graph, Device device);

/// Makes the elementwise reader of a product its epilogue.
void fuseEpilogues(Graph& graph);

/// Stores, before a write, the small parts of its tensor that are read in or after it, so that the
/// write can be done in place.
void advanceReads(Graph& graph);

/// Splits a long reduction with few results into two, so that threads can share it. The split
/// depends on sizes alone.
void splitReductions(Graph& graph, Device device);

}  // namespace aotc::lowering
