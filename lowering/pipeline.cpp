#include "lowering/pipeline.h"

#include "ir/verify.h"
#include "lowering/foreign/passes.h"
#include "lowering/grouped/passes.h"
#include "lowering/passes/batch_vmaps.h"
#include "lowering/passes/find_gelus.h"
#include "lowering/passes/fuse_quantizers.h"
#include "lowering/passes/group_butterflies.h"
#include "lowering/passes/keep_halves.h"
#include "lowering/passes/passes.h"

namespace aotc::lowering {
namespace {

/// Covers all that `simplify` and `verify` look at, and costs far less than they do.
ir::Hash fingerprintOf(const Graph& graph) {
  ir::Hash hash;
  const auto addTensors = [&](const std::vector<Value>& values) {
    for (const Value value : values) {
      const ir::Tensor& tensor = graph[value];
      hash.add(ir::Hash{static_cast<uint64_t>(value.id), static_cast<uint64_t>(tensor.dtype)});
      for (const Sym& size : tensor.shape) hash.add(size.hash());
      for (const int dimension : tensor.order) hash.add(dimension);
    }
  };
  addTensors(graph.body.parameters);
  for (const Node& node : graph.body.nodes) {
    hash.add(hashOf(node)).add(node.location);
    addTensors(node.results);
    for (const Sym& symbol : node.binds) hash.add(symbol.hash());
  }
  addTensors(graph.body.results);
  for (const ir::Update& update : graph.updates) addTensors({update.input, update.contents});
  return hash;
}

}  // namespace

void Pass::run(Graph& graph) const {
  try {
    const ir::Hash before = fingerprintOf(graph);
    change(graph);
    if (fingerprintOf(graph) == before) return;
    // Until writes are gone, equal nodes need not have equal results.
    if (name != "decompose" && name != "batch-vmaps") simplify(graph);
    verify(graph);
  } catch (const InternalError& error) {
    throw InternalError("in {}: {}", name, error.what());
  }
}

std::vector<Pass> passesToPrimitives() {
  // Decomposition leaves nodes to merge, even where functionalization finds nothing to do.
  const auto finish = [](Graph& graph) {
    functionalize(graph);
    simplify(graph);
  };
  return {{"decompose", decompose}, {"batch-vmaps", batchVmaps}, {"functionalize", finish}};
}

std::vector<Pass> passesToLayers(const Options& options) {
  const Backend& backend = backendFor(options.device);
  const auto withOptions = [&](void (*pass)(Graph&, const Options&)) {
    return [pass, options](Graph& graph) { pass(graph, options); };
  };
  return {
      // First, so that no other pass meets the branches of a device with no library.
      {"withdraw-offers", [&backend](Graph& graph) { withdrawOffers(graph, backend); }},
      // Early, so that the others take experts for a linear layer.
      {"find-groups", withOptions(grouped::findGroups)},
      {"choose-precision", withOptions(choosePrecision)},
      // Before weights are rounded to codes, since it changes them.
      {"fold-scales", [&backend](Graph& graph) { foldScales(graph, backend); }},
      // Before we quantize anything, so that a model keeps its own scales.
      {"find-quantized", [&backend](Graph& graph) { findQuantized(graph, backend); }},
      // Just where the next one finds the same layers.
      {"observe-layers", withOptions(observeLayers)},
      {"quantize", withOptions(quantize)},
      // After that, which leaves alone whatever states codes.
      {"keep-halves", keepHalves},
  };
}

std::vector<Pass> passesToKernels(const Options& options) {
  const Backend& backend = backendFor(options.device);
  const auto forDevice = [&](void (*pass)(Graph&, const Backend&)) {
    return [pass, &backend](Graph& graph) { pass(graph, backend); };
  };
  return {
      // Before epilogues, each of which is one loop.
      {"find-gelus", forDevice(findGelus)},
      // For kernels whose epilogues are fixed, and decide how they are selected.
      {"fuse-epilogues", forDevice(fuseEpilogues)},
      // After epilogues, since siblings have to agree in what they store.
      {"merge-siblings", forDevice(mergeSiblings)},
      // Before layouts and fusion, since these leave ordinary loops.
      {"split-selections", forDevice(splitSelections)},
      {"split-sorts", forDevice(splitSorts)},
      {"select-kernels", [&backend](Graph& graph) { backend.select(graph); }},
      // After selection, which packs the weights of all groups as one matrix.
      {"narrow-groups", grouped::narrowGroups},
      // Before layouts, which follow from what a node really loads.
      {"inline-views", inlineViews},
      // After views, which hide that a product's operand is a table.
      {"tie-tables", tieTables},
      // After views, so that its conditions are formulas of the index.
      {"recover-writes", recoverWrites},
      {"merge-windows", foreign::mergeWindows},
      {"advance-results", advanceResults},
      {"split-reductions", forDevice(splitReductions)},
      // Before fusion, which has to know the order of the loops.
      {"choose-layouts", forDevice(chooseLayouts)},
      // Before fusion, so that a copy can be made by whatever computes its source.
      {"constrain-operands", foreign::constrainOperands},
      {"fuse-loops", forDevice(fuseLoops)},
      // Again, for kernels that can take a whole fused loop.
      {"fuse-epilogues", forDevice(fuseEpilogues)},
      // After fusion, so that each piece is combined by the loop that needs the result.
      {"split-rows", forDevice(splitRows)},
      {"advance-reads", advanceReads},
      // These come last, since no other pass expects several results or stages.
      {"fuse-quantizers", forDevice(fuseQuantizers)},
      {"fuse-casts", fuseCasts},
      {"group-butterflies", forDevice(groupButterflies)},
      {"group-stages", forDevice(groupStages)},
  };
}

}  // namespace aotc::lowering
