#include "packager/compiled.h"

#include <algorithm>

#include "ir/text.h"
#include "kernels/generate.h"
#include "loader/cpu/host.h"
#include "loader/runtime/library.h"
#include "lowering/schedule/tables.h"
#include "packager/link.h"
#include "packager/metadata.h"
#include "support/compiler_error.h"

namespace aotc::packager {
namespace {

/// `Lowered::fold` or `Lowered::prepare`.
using Stage = lowering::Preparation lowering::Lowered::*;

/// One for each routine that has work to do at this stage.
std::vector<kernels::Function> preparationsOf(const std::vector<Routine>& routines, Stage stage,
                                              const kernels::Target& family, size_t first = 0) {
  std::vector<kernels::Function> functions;
  for (const Routine& routine : routines) {
    const lowering::Schedule& schedule = (routine.lowered.*stage).schedule;
    if (schedule.steps.empty()) continue;
    const size_t position = first + functions.size();
    functions.push_back(
        {.name = position == 0 ? "prepare" : fmt::format("prepare_{}", position + 1),
         .schedule = &schedule,
         .target = kernels::preparationTarget(family),
         .runsOnce = true});
  }
  return functions;
}

/// How the stage extends a block of `fixedBytes`. Its preparations are those of `preparationsOf`,
/// and have no variants.
format::Weights describeBlock(const std::vector<Routine>& routines, Stage stage,
                              const std::vector<ArchivedWeight>& weights, int64_t fixedBytes) {
  format::Weights block;
  block.set_bytes((routines[0].lowered.*stage).end);
  block.set_fixed_bytes(fixedBytes);
  for (const ArchivedWeight& weight : weights) *block.add_parameters() = weight.description;
  for (const Routine& routine : routines) {
    const lowering::Preparation& preparation = routine.lowered.*stage;
    const auto positionOf = [&](ir::Value input) {
      return static_cast<int>(routine.source->positions.at(input));
    };
    for (const auto& [input, offset] : preparation.copies) {
      block.mutable_parameters(positionOf(input))->add_offsets(offset);
    }
    if (preparation.schedule.steps.empty()) continue;
    format::Preparation& code = *block.add_preparations();
    for (const ir::Value input : preparation.inputs) code.add_inputs(positionOf(input));
    for (const int64_t offset : preparation.outputs) code.add_outputs(offset);
    describeSites(preparation.schedule, routine.lowered.graph, *code.mutable_sites());
  }
  return block;
}

void describeTables(const std::vector<Routine>& routines, format::Weights& block) {
  std::vector<const lowering::Schedule*> schedules;
  schedules.reserve(routines.size());
  for (const Routine& routine : routines) schedules.push_back(&routine.lowered.run);
  for (const lowering::Buffer& table : lowering::findTables(schedules)) {
    format::Extent& extent = *block.add_tables();
    extent.set_offset(table.offset.hint());
    extent.set_bytes(table.bytes.hint());
  }
}

/// The block's preparations are the functions of `code` from `first` on.
support::Mapping makeBlockWith(const std::string& code, size_t first,
                               const format::Weights& description,
                               const std::vector<ArchivedWeight>& weights, support::Bytes fixed,
                               bool spills = false) {
  if (description.preparations().empty()) return makeBlock(description, weights, fixed, {}, spills);
  const loader::Library library(support::bytesOf(code));
  std::vector<aotc_abi_run> functions(description.preparations_size());
  for (size_t i = 0; i < functions.size(); ++i) functions[i] = library.function(first + i);
  return makeBlock(description, weights, fixed, functions, spills);
}

std::string compileForHost(std::vector<kernels::Function> preparations) {
  if (preparations.empty()) return {};
  for (kernels::Function& function : preparations)
    function.target = kernels::preparationTarget(kernels::findTarget(loader::hostTarget()));
  return link(kernels::generate(preparations, {}));
}

/// Where there are several, the fault cannot be told to be one's.
std::string originOf(const Build& build) {
  const std::vector<Source>& sources = build.shard->sources;
  return sources.size() == 1 ? sources[0].origin : "";
}

support::Mapping foldConstants(const Build& build, const std::vector<Routine>& routines) {
  constexpr Stage kFold = &lowering::Lowered::fold;
  const std::vector<ArchivedWeight>& constants = build.shard->weights.constants;
  const std::string code =
      compileForHost(preparationsOf(routines, kFold, kernels::findTarget(loader::hostTarget())));
  return withErrorContext(originOf(build), [&] {
    return makeBlockWith(code, 0, describeBlock(routines, kFold, constants, 0), constants, {});
  });
}

/// Lists the functions of a library, and records them as variants.
class FunctionTable {
 public:
  void addPreparations(const Build& build, const std::vector<Routine>& routines,
                       format::Metadata& metadata) {
    constexpr Stage kPrepare = &lowering::Lowered::prepare;
    *metadata.mutable_weights() = describeBlock(routines, kPrepare, build.shard->weights.parameters,
                                                routines[0].lowered.fold.end);
    if (build.settings->device.kind == lowering::Device::Cpu)
      describeTables(routines, *metadata.mutable_weights());
    const kernels::Target& family = kernels::findTarget(build.settings->targets.at(0));
    auto described = metadata.mutable_weights()->mutable_preparations()->begin();
    for (const auto& function : preparationsOf(routines, kPrepare, family, functions_.size()))
      add(*described++->add_variants(), kernels::lowestOf(family).name, function);
  }

  void addEntries(const Build& build, const std::vector<Routine>& routines,
                  format::Metadata& metadata) {
    const Settings& settings = *build.settings;
    for (const Routine& routine : routines) {
      format::Entry& entry = routine.isSpecialization
                                 ? *metadata.mutable_entries()->rbegin()->add_specializations()
                                 : *metadata.add_entries();
      entry.set_name(routine.source->entry->name);
      const int firstForeignCall = metadata.foreign_calls_size();
      describe(routine, entry, metadata);
      describeNeeds(routine.lowered.run, settings.device, metadata);
      for (const std::string& target : settings.targets) {
        add(*entry.add_variants(), target,
            {routine.name, &routine.lowered.run, kernels::findTarget(target), true, settings.device,
             firstForeignCall});
      }
    }
  }

  const std::vector<kernels::Function>& functions() const { return functions_; }

 private:
  void add(format::Variant& variant, std::string_view target, const kernels::Function& function) {
    variant.set_target(std::string(target));
    variant.set_function(functions_.size());
    functions_.push_back(function);
  }

  std::vector<kernels::Function> functions_;
};

template <typename Items, typename Add>
void addList(ir::Hash& key, const Items& items, const Add& add) {
  key.add(std::ssize(items));
  for (const auto& item : items) add(item);
}

void addProgram(ir::Hash& key, const exporter::Program& program) {
  const auto addText = [&key](const std::string& text) { key.add(text); };
  const auto addLeaf = [&key](const exporter::Leaf& leaf) {
    key.add(leaf.name).add(leaf.constant.value_or("")).add(leaf.isScalar ? 1 : 0);
    key.add(leaf.isDefault == true ? 1 : 0).add(leaf.isDefault == false ? 1 : 0);
  };
  const exporter::Signature& signature = program.signature;
  key.add(print(program.graph)).add(signature.inputTree).add(signature.outputTree);
  key.add(program.isTrainingPass ? 1 : 0);
  addList(key, program.graph.locations, [&key](const ir::Location& location) {
    key.add(location.node).add(location.modulePath);
  });
  addList(key, signature.inputs, addLeaf);
  addList(key, signature.outputs, addLeaf);
  addList(key, signature.argumentNames, addText);
  addList(key, signature.namedTupleFields, [&](const auto& tuple) {
    addText(tuple.first);
    addList(key, tuple.second, addText);
  });
}

void addWeights(ir::Hash& key, const ArchivedWeights& weights) {
  for (const auto* list : {&weights.parameters, &weights.constants}) {
    addList(key, *list, [&key](const ArchivedWeight& weight) {
      key.add(weight.description.SerializeAsString()).add(weight.overlapped);
    });
  }
}

void addSource(ir::Hash& key, const Source& source) {
  const auto addSizes = [&key](const Bundle::Sizes& sizes) {
    addList(key, sizes.shapes, [&key](const auto& input) {
      key.add(input.first);
      addList(key, input.second, [&key](int64_t size) { key.add(size); });
    });
  };
  const Bundle::Entry& entry = *source.entry;
  key.add(entry.name);
  addSizes(entry.sizes.value_or(Bundle::Sizes()));
  addList(key, entry.variants, addSizes);
  addList(key, entry.sharedState, [&key](const auto& pattern) { key.add(pattern.glob); });
  addProgram(key, source.archive->program);
  addWeights(key, source.archive->weights);
  addList(key, source.positions, [&key](const auto& weight) {
    key.add(weight.first.id).add(static_cast<int64_t>(weight.second));
  });
}

}  // namespace

std::vector<format::Metadata*> Compiled::builds() {
  std::vector<format::Metadata*> all = {&metadata};
  for (format::Metadata& other : *metadata.mutable_other_builds()) all.push_back(&other);
  return all;
}

Compiled compileBuilds(const std::vector<Build>& builds, Stages& stages, Dump& dump) {
  const lowering::StageObserver observe = [&](const auto&... stage) { dump.stage(stage...); };
  auto routines = stages.run("lowering", [&] { return lowerBuilds(builds, observe); });

  Compiled compiled;
  for (size_t i = 1; i < builds.size(); ++i) compiled.metadata.add_other_builds();
  const std::vector<format::Metadata*> described = compiled.builds();
  FunctionTable table;
  for (size_t i = 0; i < builds.size(); ++i) {
    describeState(routines[i], *described[i]);
    compiled.storage.push_back(
        stages.run("folding constants", [&] { return foldConstants(builds[i], routines[i]); }));
    compiled.fixedWeights.push_back(compiled.storage.back().bytes());

    const Settings& settings = *builds[i].settings;
    // Only now, so that the compiler's own errors have their source lines.
    for (Routine& routine : routines[i]) {
      if (settings.sourceInfo) break;
      for (ir::Location& location : routine.lowered.graph.locations) location.stackTrace.clear();
    }
    table.addPreparations(builds[i], routines[i], *described[i]);
  }

  stages.run("generating code", [&] {
    // The preparations come first, and so have the same positions in both libraries.
    const kernels::Target& family = kernels::findTarget(builds[0].settings->targets.at(0));
    if (!loader::canRun(kernels::lowestOf(family).name))
      compiled.hostCode = compileForHost(table.functions());
    for (size_t i = 0; i < builds.size(); ++i)
      table.addEntries(builds[i], routines[i], *described[i]);
    kernels::Observer observer{[&](size_t done, size_t total) { stages.advance(done, total); }};
    if (dump.isWanted()) observer.text = observe;
    compiled.code = link(kernels::generate(table.functions(), observer));
    return true;
  });
  return compiled;
}

ir::Hash cacheKeyOf(const std::vector<Build>& builds) {
  ir::Hash key;
  addList(key, builds, [&key](const Build& build) {
    addList(key, build.shard->sources, [&key](const Source& source) { addSource(key, source); });
    addWeights(key, build.shard->weights);
    addList(key, build.shard->constantHashes, [&key](const ir::Hash& hash) { key.add(hash); });
    const Settings& settings = *build.settings;
    addList(key, settings.recorded,
            [&key](const auto& option) { key.add(option.first).add(option.second); });
    key.add(settings.toolchain);
  });
  return key;
}

std::optional<Compiled> findCompiled(const Cache& cache, const ir::Hash& key) {
  std::optional<Cache::Entry> entry = cache.find(key);
  if (!entry) return std::nullopt;
  const auto text = [&](size_t item) {
    return std::string(support::textOf(entry->items.at(item)));
  };
  Compiled compiled{.code = text(1), .hostCode = text(2)};
  if (!compiled.metadata.ParseFromString(text(0))) return std::nullopt;
  compiled.fixedWeights.assign(entry->items.begin() + 3, entry->items.end());
  compiled.storage.push_back(std::move(entry->file));
  return compiled;
}

void storeCompiled(const Cache& cache, const ir::Hash& key, const Compiled& compiled) {
  using support::bytesOf;
  const std::string metadata = compiled.metadata.SerializeAsString();
  support::Pieces items = {bytesOf(metadata), bytesOf(compiled.code), bytesOf(compiled.hostCode)};
  items.insert(items.end(), compiled.fixedWeights.begin(), compiled.fixedWeights.end());
  cache.store(key, items);
}

support::Mapping prepareWeights(const Compiled& compiled, const Build& build,
                                const format::Weights& description, support::Bytes fixed,
                                bool spills) {
  const auto& preparations = description.preparations();
  return withErrorContext(originOf(build), [&] {
    return makeBlockWith(compiled.hostCode.empty() ? compiled.code : compiled.hostCode,
                         preparations.empty() ? 0 : preparations[0].variants(0).function(),
                         description, build.shard->weights.parameters, fixed, spills);
  });
}

}  // namespace aotc::packager
