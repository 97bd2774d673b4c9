#include "packager/compiled.h"

#include "ir/text.h"
#include "kernels/generate.h"
#include "loader/cpu.h"
#include "loader/library.h"
#include "packager/link.h"
#include "packager/metadata.h"

namespace aotc::packager {
namespace {

std::string compileForHost(const lowering::Schedule& schedule) {
  if (schedule.steps.empty()) return {};
  const kernels::Target& host = kernels::findTarget(loader::hostTarget());
  return link(kernels::generate({{"prepare", &schedule, kernels::preparationTarget(host)}}, {}));
}

/// Runs function 0 of `code`, if the block has a preparation.
loader::Mapping makeBlockWith(const std::string& code, const format::Weights& description,
                              const std::vector<ArchivedWeight>& weights, loader::Bytes fixed) {
  if (description.preparations().empty()) return makeBlock(description, weights, fixed, nullptr);
  const loader::Library library(loader::bytesOf(code));
  return makeBlock(description, weights, fixed, library.function(0));
}

/// Generates the code, and records its variants.
void generateCode(const lowering::Lowered& lowered, const Settings& settings,
                  const kernels::Observer& observer, Compiled& compiled) {
  std::vector<kernels::Function> functions;
  const auto add = [&](format::Variant& variant, std::string_view target,
                       const kernels::Function& function) {
    variant.set_target(std::string(target));
    variant.set_function(functions.size());
    functions.push_back(function);
  };
  const kernels::Target& family = kernels::findTarget(settings.targets.at(0));
  for (auto& preparation : *compiled.metadata.mutable_weights()->mutable_preparations()) {
    const std::string_view lowest = kernels::lowestOf(family).name;
    add(*preparation.add_variants(), lowest,
        {"prepare", &lowered.prepare.schedule, kernels::preparationTarget(family)});
    if (!loader::canRun(lowest)) compiled.hostCode = compileForHost(lowered.prepare.schedule);
  }
  for (const std::string& target : settings.targets) {
    add(*compiled.metadata.mutable_entries(0)->add_variants(), target,
        {kEntryName, &lowered.run, kernels::findTarget(target), true,
         settings.assembler.has_value()});
  }
  compiled.code = link(
      kernels::generate(functions, observer, settings.assembler ? &*settings.assembler : nullptr));
}

}  // namespace

Compiled compileProgram(exporter::Program& program, const ArchivedWeights& weights,
                        const Settings& settings, Stages& stages, Dump& dump) {
  dump.stage("import", "ir", [&] { return print(program.graph); });
  lowering::Options options = settings.lowering;
  options.allocatesEachBuffer = program.isTrainingPass;
  lowering::Lowered lowered = stages.run("lowering", [&] {
    return lowering::lower(std::move(program.graph), options,
                           [&](const auto&... stage) { dump.stage(stage...); });
  });

  Compiled compiled;
  compiled.storage = stages.run("folding constants", [&] {
    return makeBlockWith(compileForHost(lowered.fold.schedule),
                         describeBlock(lowered.fold, lowered.graph, weights.constants, 0),
                         weights.constants, {});
  });
  compiled.fixedWeights = compiled.storage.bytes();

  // Only now, so that the compiler's own errors have their source lines.
  if (!settings.sourceInfo) {
    for (ir::Location& location : lowered.graph.locations) location.stackTrace.clear();
  }
  compiled.metadata = describe(program.signature, lowered);
  if (settings.assembler)
    describeGpuNeeds(lowered.run, settings.assembler->architectures(), compiled.metadata);
  *compiled.metadata.mutable_weights() =
      describeBlock(lowered.prepare, lowered.graph, weights.parameters, lowered.fold.end);

  stages.run("generating code", [&] {
    kernels::Observer observer{[&](size_t done, size_t total) { stages.advance(done, total); }};
    if (dump.isWanted()) observer.text = [&](const auto&... stage) { dump.stage(stage...); };
    generateCode(lowered, settings, observer, compiled);
    return true;
  });
  return compiled;
}

ir::Hash cacheKeyOf(const exporter::Program& program, const ArchivedWeights& weights,
                    const Settings& settings) {
  ir::Hash key;
  const auto addList = [&key](const auto& items, const auto& add) {
    key.add(std::ssize(items));
    for (const auto& item : items) add(item);
  };
  const auto addText = [&key](const std::string& text) { key.add(text); };
  const auto addLeaf = [&key](const exporter::Leaf& leaf) {
    key.add(leaf.name).add(leaf.constant.value_or("")).add(leaf.isScalar ? 1 : 0);
  };
  const auto addWeight = [&key](const ArchivedWeight& weight) {
    key.add(weight.description.SerializeAsString());
  };
  const exporter::Signature& signature = program.signature;
  key.add(print(program.graph)).add(signature.inputTree).add(signature.outputTree);
  key.add(program.isTrainingPass ? 1 : 0);
  addList(program.graph.locations, [&key](const ir::Location& location) {
    key.add(location.node).add(location.modulePath);
  });
  addList(signature.inputs, addLeaf);
  addList(signature.outputs, addLeaf);
  addList(signature.argumentNames, addText);
  addList(signature.namedTupleFields, [&](const auto& tuple) {
    addText(tuple.first);
    addList(tuple.second, addText);
  });
  addList(weights.parameters, addWeight);
  addList(weights.constants, addWeight);
  for (const ArchivedWeight& constant : weights.constants) key.add(loader::textOf(constant.bytes));
  addList(settings.recorded,
          [&key](const auto& option) { key.add(option.first).add(option.second); });
  return key.add(settings.assembler ? settings.assembler->identity() : "");
}

std::optional<Compiled> findCompiled(const Cache& cache, const ir::Hash& key) {
  std::optional<Cache::Entry> entry = cache.find(key);
  if (!entry) return std::nullopt;
  const auto text = [&](size_t item) { return std::string(loader::textOf(entry->items.at(item))); };
  Compiled compiled{.code = text(1), .hostCode = text(2), .fixedWeights = entry->items.at(3)};
  if (!compiled.metadata.ParseFromString(text(0))) return std::nullopt;
  compiled.storage = std::move(entry->file);
  return compiled;
}

void storeCompiled(const Cache& cache, const ir::Hash& key, const Compiled& compiled) {
  using loader::bytesOf;
  cache.store(key, {bytesOf(compiled.metadata.SerializeAsString()), bytesOf(compiled.code),
                    bytesOf(compiled.hostCode), compiled.fixedWeights});
}

loader::Mapping prepareWeights(const Compiled& compiled, const ArchivedWeights& weights) {
  return makeBlockWith(compiled.hostCode.empty() ? compiled.code : compiled.hostCode,
                       compiled.metadata.weights(), weights.parameters, compiled.fixedWeights);
}

}  // namespace aotc::packager
