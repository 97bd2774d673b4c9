#include "lowering/lower.h"

#include "ir/text.h"
#include "ir/verify.h"
#include "lowering/memory_plan.h"
#include "lowering/ops/table.h"
#include "lowering/partition.h"
#include "lowering/passes.h"

namespace aotc::lowering {

Lowered lower(Graph graph, const StageObserver& observe) {
  const auto run = [&](std::string_view name, void (*pass)(Graph&)) {
    try {
      pass(graph);
      if (pass != decompose) simplify(graph);
      verify(graph);
    } catch (const InternalError& error) {
      throw InternalError("in {}: {}", name, error.what());
    }
    observe(name, "ir", [&] { return print(graph); });
  };
  run("decompose", decompose);
  run("functionalize", functionalize);
  // Before kernel selection, which hides the convolutions.
  run("fold-scales", foldScales);
  run("select-kernels", selectCpuKernels);
  // Before layouts, which follow from what a node really loads.
  run("inline-views", inlineViews);
  // After views, so that its conditions are formulas of the index.
  run("recover-writes", recoverWrites);
  run("split-reductions", splitReductions);
  // Before fusion, which has to know the order of the loops.
  run("choose-layouts", chooseLayouts);
  run("fuse-loops", fuseLoops);
  run("fuse-epilogues", fuseEpilogues);
  run("advance-reads", advanceReads);

  Lowered lowered = partition(std::move(graph));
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
