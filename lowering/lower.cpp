#include "lowering/lower.h"

#include <algorithm>
#include <set>

#include "ir/text.h"
#include "lowering/indexing.h"
#include "lowering/ops/table.h"
#include "lowering/passes/passes.h"
#include "lowering/pipeline.h"
#include "lowering/quantize/calibration.h"
#include "lowering/schedule/join_launches.h"
#include "lowering/schedule/memory_plan.h"
#include "lowering/schedule/partition.h"
#include "support/compiler_error.h"

namespace aotc::lowering {
namespace {

void run(const std::vector<Pass>& passes, std::vector<EntryGraph>& entries) {
  for (const Pass& pass : passes) {
    for (EntryGraph& entry : entries) {
      withErrorContext(entry.origin, [&] { pass.run(entry.graph); });
      entry.observe(pass.name, "ir", [&] { return print(entry.graph); });
    }
  }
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

/// Not if the build only serves calibration.
bool quantizes(const Options& options) {
  return options.scheme != Scheme::None &&
         (!options.calibration || options.calibration->purpose == Calibration::Purpose::Apply);
}

/// With `--quantize`, every large weight is among them.
std::vector<Layer> layersToReport(const Graph& graph, const Options& options) {
  const Dataflow flow(graph);
  const std::vector<Layer> layers = findLayers(flow);
  return quantizes(options) ? concat(layers, findOtherWeights(flow, layers)) : layers;
}

void refuseIdleScheme(const std::vector<std::vector<Layer>>& layers, const Options& options) {
  const auto hasCodes = [&](const std::vector<Layer>& own) {
    return std::ranges::any_of(own, [&](const Layer& x) {
      return x.weightFormat.starts_with("int") || x.activationFormat.starts_with("int") ||
             (options.scheme == Scheme::Float8 && x.weightFormat == "float8");
    });
  };
  if (!quantizes(options) || std::ranges::any_of(layers, hasCodes)) return;
  throw UserError(
      "--quantize covers nothing in this model\n"
      "  help: it takes the parameters of linear layers and of large embedding tables, unless "
      "--keep-float32 names them; on a CPU, --quantize int8 --calibration also takes convolutions");
}

}  // namespace

std::vector<Lowered> lower(std::vector<EntryGraph> entries, const Options& options) {
  std::vector<const Graph*> graphs;
  for (const EntryGraph& entry : entries) graphs.push_back(&entry.graph);
  refuseIdleGlobs(graphs, options);
  run(passesToPrimitives(), entries);
  unifyState(entries);
  run(passesToLayers(options), entries);
  std::vector<std::vector<Layer>> layers;
  for (const EntryGraph& entry : entries) layers.push_back(layersToReport(entry.graph, options));
  refuseIdleScheme(layers, options);
  run(passesToKernels(options), entries);

  std::vector<Lowered> all = partition(entries);
  for (size_t i = 0; i < all.size(); ++i) {
    Lowered& lowered = all[i];
    lowered.layers = std::move(layers[i]);
    if (backendFor(options.device).limits().blocks) joinLaunches(lowered.run);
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
