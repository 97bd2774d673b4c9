// The passes over a graph, in the order of pipeline.cpp. Each has a file of its name.
#pragma once

#include <vector>

#include "lowering/backend.h"
#include "lowering/names.h"
#include "lowering/options.h"

namespace aotc::lowering {

/// Merges equal nodes, and removes those that nothing needs. It follows every pass but the first,
/// so a pass may leave nodes behind.
void simplify(Graph& graph);

/// Turns ATen operators into primitives. Each result of the graph becomes a tensor of its own, laid
/// out as eager's. Throws UserError, listing every node that cannot be compiled.
void decompose(Graph& graph);

/// Removes views' aliasing and all writes. What was written to an input becomes an update.
void functionalize(Graph& graph);

/// Leaves only the fallback of each offer that no library could take.
void withdrawOffers(Graph& graph, const Backend& backend);

/// States in each product and attention how the options let it round its operands.
void choosePrecision(Graph& graph, const Options& options);

/// Moves a constant scale for each channel, which is what batch norm leaves, into the weights of
/// the convolution before it.
void foldScales(Graph& graph, const Backend& backend);

/// States the quantization of each operand that the model itself makes from codes.
void findQuantized(Graph& graph, const Backend& backend);

/// For calibration, adds the result that says what each layer's input was.
void observeLayers(Graph& graph, const Options& options);

/// Rounds the weights of layers to codes, and their inputs too, as the options say.
void quantize(Graph& graph, const Options& options);

/// Makes the elementwise reader of a product its epilogue, where the backend accepts that.
void fuseEpilogues(Graph& graph, const Backend& backend);

/// Makes one product of linear layers that have the same input.
void mergeSiblings(Graph& graph, const Backend& backend);

/// Reads through nodes that only index, convert or count, so that they are never stored.
void inlineViews(Graph& graph);

/// Looks a table's rows up in its packed copy, where a product needs one, so that an embedding that
/// is also an output projection is stored once.
void tieTables(Graph& graph);

/// Turns a choice between one new slice and the rest of a tensor that is being updated into a write
/// of that slice.
void recoverWrites(Graph& graph);

/// Moves the node that stores each result from the end of the graph to just after its operands.
/// Fusion would otherwise take their producers to the end too, and keep all that those read alive:
/// in a backward graph, every activation.
void advanceResults(Graph& graph);

/// Splits a selection of the first few of a long row into two, so that threads can share it.
void splitSelections(Graph& graph, const Backend& backend);

/// Leaves only sorts that one block can do: of a whole row, or of the first part of a short one.
void splitSorts(Graph& graph, const Backend& backend);

/// Splits a long reduction with few results into two, so that threads can share it. The split
/// depends on sizes alone.
void splitReductions(Graph& graph, const Backend& backend);

/// Gives every tensor that we store an order of dimensions, and drops the copy before a
/// product where its source already lies as the kernel needs.
void chooseLayouts(Graph& graph, const Backend& backend);

/// Inlines a node into its only reader, unless that would compute an element twice.
void fuseLoops(Graph& graph, const Backend& backend);

/// Shares the long reductions and scans of fused loops among blocks, where they have few rows.
void splitRows(Graph& graph, const Backend& backend);

/// Stores, before a write, the small parts of its tensor that are read in or after it, so that the
/// write can be done in place.
void advanceReads(Graph& graph);

/// Where a loop's result is also needed in half precision, makes that a further result of it.
void fuseCasts(Graph& graph);

/// Makes a shallow product with a large result, and the loop that takes windows of that, two stages
/// of one kernel.
void groupStages(Graph& graph, const Backend& backend);

}  // namespace aotc::lowering
