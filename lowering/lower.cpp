#include "lowering/lower.h"

#include <algorithm>
#include <set>

#include "ir/text.h"
#include "ir/verify.h"
#include "lowering/cuda/passes.h"
#include "lowering/foreign/passes.h"
#include "lowering/ops/table.h"
#include "lowering/passes/advance_results.h"
#include "lowering/passes/passes.h"
#include "lowering/precision.h"
#include "lowering/schedule/memory_plan.h"
#include "lowering/schedule/partition.h"
#include "lowering/schedule/tables.h"
#include "support/compiler_error.h"

namespace aotc::lowering {
namespace {

using Pass = std::function<void(Graph&)>;

void runPass(EntryGraph& entry, std::string_view name, const Pass& pass) {
  try {
    withErrorContext(entry.origin, [&] { pass(entry.graph); });
    if (name != "decompose") simplify(entry.graph);
    verify(entry.graph);
  } catch (const InternalError& error) {
    throw InternalError("in {}: {}", name, error.what());
  }
  entry.observe(name, "ir", [&] { return print(entry.graph); });
}

/// Gives an entry that only reads what another writes an update that changes nothing. The weight is
/// then state to it, and nothing is worked out from it ahead of time.
void unifyState(std::vector<EntryGraph>& entries) {
  const auto isUpdated = [](const EntryGraph& entry, Value input) {
    return std::ranges::count(entry.graph.updates, input, &ir::Update::input) > 0;
  };
  std::set<std::string_view> written;
  for (const EntryGraph& entry : entries) {
    for (const auto& [input, facts] : entry.weights) {
      if (!facts.sharedAs.empty() && isUpdated(entry, input)) written.insert(facts.sharedAs);
    }
  }
  for (EntryGraph& entry : entries) {
    for (const auto& [input, facts] : entry.weights) {
      if (written.contains(facts.sharedAs) && !isUpdated(entry, input))
        entry.graph.updates.push_back({input, input});
    }
  }
}

}  // namespace

std::vector<Lowered> lower(std::vector<EntryGraph> entries, const Options& options) {
  const auto run = [&](std::string_view name, const Pass& pass) {
    for (EntryGraph& entry : entries) runPass(entry, name, pass);
  };
  std::vector<const Graph*> graphs;
  for (const EntryGraph& entry : entries) graphs.push_back(&entry.graph);
  refuseIdleGlobs(graphs, options);
  const bool forGpu = options.device == Device::Cuda;
  run("decompose", decompose);
  run("functionalize", functionalize);
  unifyState(entries);
  run("choose-precision", [&](Graph& g) { choosePrecision(g, options); });
  // Before kernel selection, which hides the convolutions.
  if (forGpu) run("absorb-epilogues", absorbEpilogues);
  if (!forGpu) run("fold-scales", foldScales);
  // On a GPU this leaves the CPU only the products of weights with weights.
  if (forGpu) run("select-cuda-kernels", selectCudaKernels);
  run("select-kernels", selectCpuKernels);
  // Before layouts, which follow from what a node really loads.
  run("inline-views", inlineViews);
  // After views, which hide that a product's operand is a table.
  if (!forGpu) run("tie-tables", tieTables);
  // After views, so that its conditions are formulas of the index.
  run("recover-writes", recoverWrites);
  run("merge-windows", foreign::mergeWindows);
  run("advance-results", advanceResults);
  run("split-reductions", [&](Graph& g) { splitReductions(g, options.device); });
  // Before fusion, which has to know the order of the loops.
  run("choose-layouts", chooseLayouts);
  // Before fusion, so that a copy can be made by whatever computes its source.
  run("constrain-operands", foreign::constrainOperands);
  run("fuse-loops", [&](Graph& g) { fuseLoops(g, options.device); });
  run("fuse-epilogues", fuseEpilogues);
  run("advance-reads", advanceReads);
  // Last, since no other pass expects a loop with two results.
  if (forGpu) run("fuse-casts", fuseCasts);

  std::vector<Lowered> all = partition(entries);
  for (size_t i = 0; i < all.size(); ++i) {
    Lowered& lowered = all[i];
    if (entries[i].allocatesEachBuffer) allocateEachBuffer(lowered.run);
    for (const auto& [name, steps] : {std::pair{"fold", &lowered.fold.schedule},
                                      {"prepare", &lowered.prepare.schedule},
                                      {"run", &lowered.run}}) {
      planMemory(*steps);
      verifyMemory(*steps);
      entries[i].observe(name, "schedule",
                         [&, steps = steps] { return print(*steps, lowered.graph); });
    }
  }
  return all;
}

std::vector<std::string> supportedOperators() {
  std::vector<std::string> names;
  for (const auto& [name, op] : operatorTable().all()) names.push_back(name + op.schema);
  return names;
}

}  // namespace aotc::lowering
