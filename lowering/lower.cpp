#include "lowering/lower.h"

#include "ir/text.h"
#include "ir/verify.h"
#include "lowering/advance_results.h"
#include "lowering/cuda/passes.h"
#include "lowering/foreign/passes.h"
#include "lowering/memory_plan.h"
#include "lowering/ops/table.h"
#include "lowering/partition.h"
#include "lowering/passes.h"
#include "lowering/precision.h"

namespace aotc::lowering {

Lowered lower(Graph graph, const Options& options, const StageObserver& observe) {
  const auto run = [&](std::string_view name, const std::function<void(Graph&)>& pass) {
    try {
      pass(graph);
      if (name != "decompose") simplify(graph);
      verify(graph);
    } catch (const InternalError& error) {
      throw InternalError("in {}: {}", name, error.what());
    }
    observe(name, "ir", [&] { return print(graph); });
  };
  const bool forGpu = options.device == Device::Cuda;
  run("decompose", decompose);
  run("functionalize", functionalize);
  run("choose-precision", [&](Graph& g) { choosePrecision(g, options); });
  // Before kernel selection, which hides the convolutions.
  if (forGpu) run("absorb-epilogues", absorbEpilogues);
  if (!forGpu) run("fold-scales", foldScales);
  // On a GPU this leaves the CPU only the products of weights with weights.
  if (forGpu) run("select-cuda-kernels", selectCudaKernels);
  run("select-kernels", selectCpuKernels);
  // Before layouts, which follow from what a node really loads.
  run("inline-views", inlineViews);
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

  Lowered lowered = partition(std::move(graph));
  if (options.allocatesEachBuffer) allocateEachBuffer(lowered.run);
  for (const auto& [name, steps] : {std::pair{"fold", &lowered.fold.schedule},
                                    {"prepare", &lowered.prepare.schedule},
                                    {"run", &lowered.run}}) {
    planMemory(*steps);
    verifyMemory(*steps);
    observe(name, "schedule", [&, steps = steps] { return print(*steps, lowered.graph); });
  }
  return lowered;
}

std::vector<std::string> supportedOperators() {
  std::vector<std::string> names;
  for (const auto& [name, op] : operatorTable().all()) names.push_back(name + op.schema);
  return names;
}

}  // namespace aotc::lowering
