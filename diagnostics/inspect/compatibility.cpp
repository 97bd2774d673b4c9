#include "diagnostics/inspect/compatibility.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>

#include "diagnostics/inspect/wording.h"
#include "loader/format/targets.h"

namespace aotc::diagnostics::inspect {
namespace {

using Causes = std::vector<std::string>;

/// Null if none has it.
template <typename Items>
const typename Items::value_type* named(const Items& items, const std::string& name) {
  const auto found = std::ranges::find_if(items, [&](auto& item) { return item.name() == name; });
  return found == items.end() ? nullptr : &*found;
}

const Routine* entryNamed(const Build& build, const std::string& name) {
  const auto found = std::ranges::find_if(
      build.routines, [&](const Routine& routine) { return routine.entry->name() == name; });
  return found == build.routines.end() ? nullptr : &*found;
}

/// Whether a processor of the level `has` runs code for `needs`.
bool processorRuns(const std::string& has, const std::string& needs) {
  const loader::CpuTarget* offered = loader::findCpuTarget(has);
  const loader::CpuTarget* needed = loader::findCpuTarget(needs);
  if (offered == nullptr || needed == nullptr) return has == needs;
  return loader::includes(offered->features, needed->features);
}

/// A cubin runs within its major version, on the same minor one or a later.
bool gpuRuns(const std::string& has, const std::string& needs) {
  const auto numberOf = [](const std::string& name) {
    return std::strtol(name.substr(name.find('_') + 1).c_str(), nullptr, 10);
  };
  return numberOf(has) / 10 == numberOf(needs) / 10 && numberOf(needs) <= numberOf(has);
}

void compareTargets(const format::Metadata& fresh, const format::Metadata& old, Causes& causes) {
  // All the entry points of a build have the same targets.
  std::vector<std::string> targets;
  for (const format::Variant& variant : fresh.entries(0).variants())
    targets.push_back(variant.target());
  for (const format::Variant& variant : old.entries(0).variants()) {
    const auto runs = [&](const auto& target) { return processorRuns(variant.target(), target); };
    if (std::ranges::any_of(targets, runs)) continue;
    causes.push_back(fmt::format("it no longer runs on {}; it has code for {}", variant.target(),
                                 fmt::join(targets, ", ")));
  }
  for (const std::string& gpu : old.cuda_targets()) {
    const auto runs = [&](const std::string& target) { return gpuRuns(gpu, target); };
    if (std::ranges::any_of(fresh.cuda_targets(), runs)) continue;
    causes.push_back(fmt::format("it no longer has a cubin for {}; it has {}", gpu,
                                 fmt::join(fresh.cuda_targets(), ", ")));
  }
}

void compareNeeds(const format::Metadata& fresh, const format::Metadata& old, Causes& causes) {
  if (fresh.abi_version() > old.abi_version()) {
    causes.push_back(fmt::format("it needs a loader of ABI {}, up from {}", fresh.abi_version(),
                                 old.abi_version()));
  }
  for (const std::string& feature : fresh.required_features()) {
    if (std::ranges::count(old.required_features(), feature) > 0) continue;
    causes.push_back(feature == "external-weights"
                         ? "its weights are now external, so a load needs a checkpoint"
                         : fmt::format("it now needs a loader with the feature '{}'", feature));
  }
  for (const format::ForeignOperator& op : fresh.foreign_operators()) {
    const format::ForeignOperator* before = named(old.foreign_operators(), op.name());
    if (before == nullptr) {
      causes.push_back(fmt::format("the host must now supply the operator {}", op.name()));
    } else if (before->schema() != op.schema()) {
      causes.push_back(fmt::format("the operator {} is now {}", before->schema(), op.schema()));
    }
  }
}

/// The parameters that a checkpoint has to have, under any of their names.
std::vector<const format::Parameter*> neededOf(const format::Weights& weights) {
  std::set<uint32_t> prepared;
  for (const format::Preparation& preparation : weights.preparations())
    prepared.insert(preparation.inputs().begin(), preparation.inputs().end());
  std::vector<const format::Parameter*> needed;
  for (uint32_t position = 0; const format::Parameter& parameter : weights.parameters()) {
    if (prepared.contains(position++) || !parameter.offsets().empty()) needed.push_back(&parameter);
  }
  return needed;
}

/// The hosts of an artifact with external weights give it a checkpoint, which has to load still.
void compareCheckpoints(const format::Weights& fresh, const format::Weights& old, Causes& causes) {
  if (!old.external()) return;
  std::map<std::string, const format::Parameter*> byName;
  for (const format::Parameter& parameter : fresh.parameters()) {
    for (const std::string& name : parameter.names()) byName[name] = &parameter;
  }
  const auto find = [&](const std::string& name) {
    return byName.contains(name) ? byName.at(name) : nullptr;
  };
  // For each new parameter, the first name that an old one has for it.
  std::map<const format::Parameter*, std::string> taken;
  for (const format::Parameter& before : old.parameters()) {
    for (const std::string& name : before.names()) {
      const format::Parameter* now = find(name);
      if (now == nullptr) {
        causes.push_back(fmt::format("a checkpoint may no longer have the weight '{}'", name));
      } else if (typeOf(*now) != typeOf(before)) {
        causes.push_back(fmt::format("the weight '{}' was {}, and is now {}", name, typeOf(before),
                                     typeOf(*now)));
      } else if (const std::string& twin = taken.try_emplace(now, name).first->second;
                 std::ranges::count(before.names(), twin) == 0) {
        causes.push_back(fmt::format("the weights '{}' and '{}' must now be equal", twin, name));
      }
    }
  }
  // Of weights that were tied, a checkpoint may have any one.
  std::set<const format::Parameter*> supplied;
  for (const format::Parameter* before : neededOf(old)) {
    std::set<const format::Parameter*> now;
    for (const std::string& name : before->names()) now.insert(find(name));
    if (now.size() == 1) supplied.merge(now);
  }
  for (const format::Parameter* now : neededOf(fresh)) {
    if (supplied.contains(now)) continue;
    causes.push_back(fmt::format("a checkpoint must now have the weight '{}'",
                                 fmt::join(now->names(), "' or '")));
  }
}

void compareContents(const format::Metadata& fresh, const format::Metadata& old, Causes& causes) {
  if (old.state().empty() && !fresh.state().empty()) {
    causes.push_back(fmt::format("it now has state, such as '{}', so calls are not independent",
                                 fresh.state(0).name()));
  }
  for (const format::State& before : old.state()) {
    const format::State* state = named(fresh.state(), before.name());
    if (state == nullptr) {
      causes.push_back(fmt::format("the state '{}' is gone", before.name()));
    } else if (typeOf(*state) != typeOf(before)) {
      causes.push_back(fmt::format("the state '{}' was {}, and is now {}", before.name(),
                                   typeOf(before), typeOf(*state)));
    }
  }
  for (const format::File& file : old.files()) {
    if (named(fresh.files(), file.name()) == nullptr)
      causes.push_back(fmt::format("the file '{}' is gone", file.name()));
  }
}

void compareEntries(const Build& fresh, const Build& old, Causes& causes) {
  const std::string& first = fresh.metadata->entries(0).name();
  const bool areAlone = fresh.metadata->entries_size() == 1 && old.metadata->entries_size() == 1;
  for (const Routine& before : old.routines) {
    if (before.general != nullptr) continue;
    const std::string& name = before.entry->name();
    const Routine* entry = entryNamed(fresh, name);
    if (entry == nullptr) {
      causes.push_back(fmt::format("the entry point '{}' is gone", name));
      continue;
    }
    if (&before == old.routines.data() && name != first)
      causes.push_back(
          fmt::format("the default entry point was '{}', and is now '{}'", name, first));
    for (const std::string& cause : compareSignatures(*entry, before))
      causes.push_back(areAlone ? cause : fmt::format("entry '{}': {}", name, cause));
  }
}

Causes compareBuilds(const Build& fresh, const Build& old) {
  Causes causes;
  compareEntries(fresh, old, causes);
  compareContents(*fresh.metadata, *old.metadata, causes);
  compareTargets(*fresh.metadata, *old.metadata, causes);
  compareNeeds(*fresh.metadata, *old.metadata, causes);
  compareCheckpoints(fresh.metadata->weights(), old.metadata->weights(), causes);
  return causes;
}

}  // namespace

std::vector<std::string> findIncompatibilities(const Subject& fresh, const Subject& old) {
  Causes causes;
  if (fresh.metadata().device() != old.metadata().device()) {
    causes.push_back(fmt::format("the default device was {}, and is now {}",
                                 old.metadata().device(), fresh.metadata().device()));
  }
  if (fresh.metadata().rank_count() != old.metadata().rank_count()) {
    causes.push_back(fmt::format("the number of ranks was {}, and is now {}",
                                 old.metadata().rank_count(), fresh.metadata().rank_count()));
  }
  // For each cause that builds have, the names of those.
  Causes ofBuilds;
  std::map<std::string, std::vector<std::string>> places;
  for (const Build& before : old.builds) {
    const auto build = std::ranges::find_if(fresh.builds, [&](const Build& other) {
      return other.metadata->device() == before.metadata->device() &&
             other.metadata->rank() == before.metadata->rank();
    });
    if (build == fresh.builds.end()) {
      causes.push_back(fmt::format("there is no longer a build for {}", nameOf(*before.metadata)));
      continue;
    }
    for (const std::string& cause : compareBuilds(*build, before)) {
      if (!places.contains(cause)) ofBuilds.push_back(cause);
      places[cause].push_back(nameOf(*before.metadata));
    }
  }
  for (const std::string& cause : ofBuilds) {
    const bool isOfAll = places[cause].size() >= old.builds.size();
    causes.push_back(isOfAll ? cause
                             : fmt::format("{}: {}", fmt::join(places[cause], "; "), cause));
  }
  return causes;
}

}  // namespace aotc::diagnostics::inspect
