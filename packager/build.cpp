#include "packager/build.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "ir/blocks.h"
#include "ir/text.h"
#include "packager/metadata.h"
#include "packager/specialize.h"
#include "support/compiler_error.h"

namespace aotc::packager {
namespace {

bool matches(const Bundle::SharedState& pattern, const std::string& name) {
  return fnmatch(pattern.glob.c_str(), name.c_str(), 0) == 0;
}

/// The name under which the entry point shares the weight if any writes it, or nothing.
std::string sharedName(const Source& source, const ArchivedWeight& weight) {
  for (const std::string& name : weight.description.names()) {
    const auto isMatch = [&](const Bundle::SharedState& pattern) { return matches(pattern, name); };
    if (std::ranges::any_of(source.entry->sharedState, isMatch)) return name;
  }
  return {};
}

bool isZeros(support::Bytes bytes) {
  return bytes.empty() ||
         (bytes[0] == std::byte{} &&
          support::textOf(bytes.subspan(1)) == support::textOf(bytes.first(bytes.size() - 1)));
}

std::map<ir::Value, lowering::WeightFacts> factsOf(const Source& source) {
  std::map<ir::Value, lowering::WeightFacts> facts;
  const ArchivedWeights& own = source.archive->weights;
  for (const auto* list : {&own.constants, &own.parameters}) {
    const bool isConstant = list == &own.constants;
    for (const ArchivedWeight& weight : *list) {
      facts[weight.input] = {.identity = {source.positions.at(weight.input), isConstant ? 1U : 0U},
                             .isZeros = isConstant && isZeros(weight.bytes),
                             .sharedAs = sharedName(source, weight)};
    }
  }
  return facts;
}

ir::Graph specializeFor(const Bundle::Sizes& sizes, const ir::Graph& graph) {
  return withErrorContext(sizes.origin, [&] { return specialize(graph, sizes); });
}

std::vector<Routine> lowerBuild(const Build& build, std::set<std::string>& names, bool isAlone,
                                const lowering::StageObserver& observe) {
  std::vector<Routine> routines;
  std::vector<lowering::EntryGraph> entries;
  for (const Source& source : build.shard->sources) {
    const Bundle::Entry& entry = *source.entry;
    const auto facts = factsOf(source);
    const auto add = [&](ir::Graph graph, const Bundle::Sizes* variant) {
      std::string name = entry.name;
      for (int count = 2; !names.insert(name).second; ++count)
        name = fmt::format("{}_{}", entry.name, count);
      const auto observeOwn = [&observe, prefix = isAlone ? "" : name + "-"](std::string_view stage,
                                                                             const auto&... rest) {
        observe(prefix + std::string(stage), rest...);
      };
      observeOwn("import", "ir", [&] { return print(graph); });
      entries.push_back({std::move(graph), facts,
                         variant != nullptr ? variant->origin : source.origin, observeOwn,
                         source.archive->program.isTrainingPass});
      routines.push_back({&source, variant != nullptr, name});
    };
    const ir::Graph& imported = source.archive->program.graph;
    const ir::Graph general = entry.sizes ? specializeFor(*entry.sizes, imported) : imported;
    add(general, nullptr);
    for (const Bundle::Sizes& sizes : entry.variants) add(specializeFor(sizes, general), &sizes);
  }
  std::vector<lowering::Lowered> lowered = lower(std::move(entries), build.settings->lowering);
  for (size_t i = 0; i < routines.size(); ++i) routines[i].lowered = std::move(lowered[i]);
  return routines;
}

/// A state tensor of the session.
struct Slot {
  std::string name;
  bool isShared;
  /// Those that use it. The first has described it.
  std::vector<const Source*> users;
  format::State description;
  /// Of its first value.
  ir::Value input;
};

const ArchivedWeight& weightOf(const Source& source, ir::Value input) {
  const ArchivedWeights& own = source.archive->weights;
  for (const auto* list : {&own.constants, &own.parameters}) {
    const auto found = std::ranges::find(*list, input, &ArchivedWeight::input);
    if (found != list->end()) return *found;
  }
  throw InternalError("the state %{} is not a weight", input.id);
}

std::string typeOf(const ir::Tensor& tensor) {
  std::vector<std::string> sizes;
  for (const ir::Sym& size : tensor.shape) sizes.push_back(size.str());
  return fmt::format("{}[{}]", name(tensor.dtype), fmt::join(sizes, ", "));
}

void join(Slot& slot, const Source& source, ir::Value input, const format::State& description) {
  if (std::ranges::count(slot.users, &source) > 0) return;
  const Source& first = *slot.users[0];
  const std::string expected = typeOf(first.archive->program.graph[slot.input]);
  if (const std::string type = typeOf(source.archive->program.graph[input]); type != expected) {
    throw UserError("the shared state '{}' is {} here, but {} in '{}'", slot.name, type, expected,
                    first.entry->name);
  }
  if (description.SerializeAsString() != slot.description.SerializeAsString()) {
    throw UserError(
        "the shared state '{}' does not start as it does in '{}'\n"
        "  help: export both with the same buffer, and do not run the model in between",
        slot.name, first.entry->name);
  }
  slot.users.push_back(&source);
}

/// Returns its position.
int place(const Routine& routine, const lowering::StateTensor& state, std::vector<Slot>& slots) {
  const Source& source = *routine.source;
  const ir::Graph& graph = routine.lowered.graph;
  const ir::Value input = graph.body.parameters[state.input];
  const ArchivedWeight& weight = weightOf(source, input);
  const std::string& own = graph.inputs[state.input].name;
  if (!weight.overlapped.empty()) {
    throw UserError(
        "'{}' is written, and shares memory with '{}'\n"
        "  help: keep one of them, take views of it in forward, then export again",
        own, weight.overlapped);
  }
  format::State description;
  description.set_dtype(dtypeOf(graph[input]));
  for (const ir::Sym& size : graph[input].shape) description.add_shape(size.hint());
  description.set_weights_offset(state.offset.value_or(0));
  description.set_starts_as_zeros(!state.offset);
  if (!graph[input].shape.empty())
    description.set_rows_per_block(ir::multipleOfBlocks(graph[input].shape[0]));

  const std::string shared = sharedName(source, weight);
  const auto found = std::ranges::find_if(slots, [&](const Slot& slot) {
    return slot.isShared ? slot.name == shared : slot.users[0] == &source && slot.input == input;
  });
  const auto position = static_cast<int>(found - slots.begin());
  if (found != slots.end()) {
    join(*found, source, input, description);
  } else {
    slots.push_back(
        {shared.empty() ? own : shared, !shared.empty(), {&source}, description, input});
  }
  return position;
}

/// A pattern that shares nothing is a mistake, whose effect would be wrong results.
void checkPatterns(const std::vector<Routine>& routines, const std::vector<Slot>& slots) {
  std::set<std::string> names;
  for (const Slot& slot : slots) names.insert("'" + slot.name + "'");
  for (const Routine& routine : routines) {
    for (const Bundle::SharedState& pattern : routine.source->entry->sharedState) {
      const auto isShared = [&](const Slot& slot) {
        return slot.users.size() > 1 && matches(pattern, slot.name);
      };
      if (std::ranges::any_of(slots, isShared)) continue;
      throw UserError(
          "{}: '{}' matches no written buffer that two entry points have; {}", pattern.origin,
          pattern.glob,
          names.empty() ? "none is written" : fmt::format("they write {}", fmt::join(names, ", ")));
    }
  }
}

/// An entry point that only reads a buffer would never see another's writes to it.
void checkReaders(const Routine& routine, const std::vector<Slot>& slots) {
  const Source& source = *routine.source;
  const ir::Graph& graph = source.archive->program.graph;
  const std::set<ir::Value> read = valuesRead(graph);
  for (const Slot& slot : slots) {
    const auto isOwn = [&](const Slot& other) {
      return other.name == slot.name && std::ranges::count(other.users, &source) > 0;
    };
    if (slot.users[0] == &source || std::ranges::any_of(slots, isOwn)) continue;
    const auto input = std::ranges::find(graph.inputs, slot.name, &ir::Input::name);
    if (input == graph.inputs.end() || input->role == ir::Role::Argument) continue;
    const ir::Value value = graph.body.parameters[input - graph.inputs.begin()];
    if (!read.contains(source.archive->program.weights.at(value).read)) continue;
    throw UserError(
        "{}: it reads the buffer '{}', which '{}' writes\n"
        "  help: list it under shared-state, or give the two buffers different names",
        source.origin, slot.name, slot.users[0]->entry->name);
  }
}

/// The archive has no zeros from which to make a constant.
void checkBlanks(const Routine& routine) {
  const exporter::Program& program = routine.source->archive->program;
  const lowering::Preparation& fold = routine.lowered.fold;
  std::vector<ir::Value> folded = fold.inputs;
  for (const lowering::Preparation::Copy& copy : fold.copies) folded.push_back(copy.input);
  for (const ir::Value input : folded) {
    if (!program.weights.at(input).isBlank) continue;
    throw UserError("{}: it reads the cache '{}', but never writes it", routine.source->origin,
                    program.graph[input].name);
  }
}

}  // namespace

std::vector<std::vector<Routine>> lowerBuilds(const std::vector<Build>& builds,
                                              const lowering::StageObserver& observe) {
  const std::vector<Source>& sources = builds[0].shard->sources;
  const bool isAlone =
      builds.size() == 1 && sources.size() == 1 && sources[0].entry->variants.empty();
  std::set<std::string> names;
  std::vector<std::vector<Routine>> routines;
  for (const Build& build : builds) routines.push_back(lowerBuild(build, names, isAlone, observe));
  return routines;
}

void describeState(std::vector<Routine>& routines, format::Metadata& metadata) {
  std::vector<Slot> slots;
  for (Routine& routine : routines) {
    std::vector<int> positions;
    for (const lowering::StateTensor& state : routine.lowered.state) {
      positions.push_back(
          withErrorContext(routine.source->origin, [&] { return place(routine, state, slots); }));
    }
    for (lowering::Buffer& buffer : routine.lowered.run.buffers) {
      if (buffer.kind == lowering::Buffer::Kind::State)
        buffer.position = positions.at(buffer.position);
    }
  }
  checkPatterns(routines, slots);
  for (const Routine& routine : routines) {
    checkReaders(routine, slots);
    checkBlanks(routine);
  }
  for (const Slot& slot : slots) {
    const bool isPlain = slot.isShared || std::ranges::count(slots, slot.name, &Slot::name) == 1;
    format::State& state = *metadata.add_state() = slot.description;
    state.set_name(isPlain ? slot.name : slot.users[0]->entry->name + ":" + slot.name);
  }
}

}  // namespace aotc::packager
