#include "diagnostics/verify/finite.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnostics/verify/fault_locator.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::verify {
namespace {

constexpr int kCallsWithState = 3;

/// Where a NaN or an infinity may have arisen. Nodes are positions among the entry's.
struct Sighting {
  /// Those of the first launch that was seen to write one.
  std::vector<uint32_t> nodes;
  /// Those of the joined launches before it, whose further results were not seen. The latest first.
  std::vector<uint32_t> unseen;
  /// Whether some of `nodes` may have no part in what was seen.
  bool isJoined = false;
};

/// One call, watched.
struct Findings {
  Outcome outcome;
  Sighting nan;
  Sighting infinity;
  /// As opposed to a temporary of the compiler's, where a NaN may be of no account.
  bool isNanInValue = false;
  bool hasUnseenResults = false;
};

void note(Sighting& sighting, const ObservedTensor& observed, bool hasOne) {
  if (!sighting.nodes.empty() || !(hasOne || observed.isOneOfSeveral)) return;
  const bool knowsLast = observed.isOneOfSeveral && observed.value != nullptr;
  for (const uint32_t node : observed.nodes) {
    if (hasOne) {
      // A node that comes after the value belongs to another loop.
      if (!knowsLast || node <= observed.value->node()) sighting.nodes.push_back(node);
    } else if (!knowsLast || node != observed.value->node()) {
      std::erase(sighting.unseen, node);
      sighting.unseen.insert(sighting.unseen.begin(), node);
    }
  }
  sighting.isJoined = hasOne && observed.isOneOfSeveral;
}

Findings watch(Subject& subject, const Tensors& inputs, int seed) {
  Findings found;
  found.outcome = subject.call(inputs, seed, [&](const ObservedTensor& observed) {
    if (found.isNanInValue && !found.nan.nodes.empty()) return;
    const Tensor tensor = observed.read();
    const bool isNan = hasNan(tensor);
    note(found.nan, observed, isNan);
    note(found.infinity, observed, !isNan && found.infinity.nodes.empty() && hasInfinity(tensor));
    found.isNanInValue |= isNan && observed.value != nullptr;
    found.hasUnseenResults |= observed.isOneOfSeveral;
  });
  return found;
}

/// The key of the first of this kind that has the fault.
std::optional<std::string> findIn(const Tensors& tensors, std::string_view kind,
                                  bool (*has)(const Tensor&)) {
  for (const auto& [key, tensor] : tensors) {
    if (key.starts_with(kind) && has(tensor)) return key;
  }
  return {};
}

/// `what` is "NaN" or "infinity". Gives a reason only if the nodes are not those of one kernel.
void nameNodes(Check& check, const Subject& subject, const Sighting& sighting, const char* what) {
  for (const uint32_t node : sighting.nodes) check.nodes.emplace_back(subject.provenance(), node);
  for (const uint32_t node : sighting.unseen) {
    if (std::ranges::count(sighting.nodes, node) == 0)
      check.nodes.emplace_back(subject.provenance(), node);
  }
  if (!sighting.unseen.empty() || (sighting.isJoined && check.nodes.size() > 1)) {
    check.reason = fmt::format(
        "any of these may make the first {}, since loops that share a launch cannot be watched "
        "apart",
        what);
  }
}

/// Returns whether it found anything wrong.
bool judge(Check& check, const Subject& subject, const Findings& found) {
  const std::optional<std::string> nan = findIn(found.outcome.results, "", hasNan);
  if (nan || found.isNanInValue) {
    check.message = nan ? subject.nameOf(*nan) + " has a NaN" : "a NaN arises within the model";
    nameNodes(check, subject, found.nan, "NaN");
    const size_t partial = rankForNan(check.nodes);
    if (!check.reason.empty()) return true;
    check.reason = check.nodes.size() == 1
                       ? "its result has the first NaN"
                       : "the kernel that does all of these writes the first NaN";
    if (partial == 1 && check.nodes.size() > 1) {
      check.reason += ", and this operator is the one with a limited domain";
    }
    return true;
  }
  const std::optional<std::string> infinite = findIn(found.outcome.results, kOutput, hasInfinity);
  if (!infinite) return false;
  check.message = subject.nameOf(*infinite) + " has an infinity";
  nameNodes(check, subject, found.infinity, "infinity");
  rankForNan(check.nodes);
  if (check.reason.empty()) check.reason = "the first infinity is written here";
  return true;
}

/// Eager stores every value, and so can tell one node of a launch from another.
void askEager(Check& check, Eager& eager, const Archive& archive, const Tensors& inputs,
              int calls) {
  eager.reset();
  for (int call = 0; call < calls; ++call) eager.call(inputs);
  for (const std::string& key : eager.nanMakers()) {
    const std::optional<size_t> maker = archive.makerOf(key);
    if (!maker) continue;
    const Suspect node(archive.provenance(), *maker);
    if (std::ranges::count(check.nodes, node.name, &Suspect::name) == 0) continue;
    check.nodes = {node};
    check.reason = "the first NaN may come from its kernel, and eager makes one in this node";
    return;
  }
}

class NanSearch {
 public:
  NanSearch(Check& check, Subject& subject, Eager* eager, const Archive* archive)
      : check_(check), subject_(subject), eager_(eager), archive_(archive) {}

  /// From the first state. Returns how many calls ran to their end and showed nothing wrong.
  int run(const Tensors& inputs) {
    if (const std::optional<std::string> given = findIn(inputs, kInput, hasNan)) {
      check_.status = Check::Status::Failed;
      check_.message = subject_.nameOf(*given) + " has a NaN before the call";
      return 0;
    }
    subject_.reset();
    const int calls = subject_.model().state().empty() ? 1 : kCallsWithState;
    for (int made = 0; made < calls; ++made) {
      const Findings found = watch(subject_, inputs, made);
      hasUnseenResults_ |= found.hasUnseenResults;
      if (judge(check_, subject_, found)) {
        check_.status = Check::Status::Failed;
        check_.message =
            fmt::format("in call {} at {}, {}", made + 1, subject_.sizesOf(inputs), check_.message);
        const bool isNan = found.isNanInValue || findIn(found.outcome.results, "", hasNan);
        if (eager_ != nullptr && isNan) askEager(check_, *eager_, *archive_, inputs, made + 1);
        return made;
      }
      if (found.outcome.error.empty()) continue;
      if (made == 0 && refusal_.empty()) refusal_ = found.outcome.error;
      return made;
    }
    return calls;
  }

  void pass(int calls, const std::string& where) {
    check_.message = fmt::format("no NaN in {} call{} {}", calls, calls == 1 ? "" : "s", where);
    if (hasUnseenResults_)
      check_.message += "; of loops that share a launch, only the first was watched";
  }

  /// Why the model first refused some inputs.
  const std::string& refusal() const { return refusal_; }

 private:
  Check& check_;
  Subject& subject_;
  Eager* eager_;
  const Archive* archive_;
  std::string refusal_;
  bool hasUnseenResults_ = false;
};

}  // namespace

void checkFinite(Check& check, Subject& subject, const std::vector<Tensors>& choices, Eager* eager,
                 const Archive* archive) {
  NanSearch search(check, subject, eager, archive);
  for (const Tensors& inputs : choices) {
    const int calls = search.run(inputs);
    if (check.fails()) return;
    if (calls > 0) return search.pass(calls, "at " + subject.sizesOf(inputs));
  }
  throw UserError("{}\n  help: give inputs that the model takes, by --inputs", search.refusal());
}

void checkFiniteOnSamples(Check& check, Subject& subject, const std::vector<SampleCall>& samples,
                          Eager* eager, const Archive* archive, const Progress& progress) {
  NanSearch search(check, subject, eager, archive);
  int total = 0;
  for (size_t done = 0; const auto& [origin, inputs] : samples) {
    progress(fmt::format("looking for NaNs: sample {}/{}", ++done, samples.size()));
    const int calls = search.run(inputs);
    if (check.fails()) {
      check.message = fmt::format("{}: {}", origin, check.message);
      return;
    }
    if (calls == 0) throw UserError("{}: {}", origin, search.refusal());
    total += calls;
  }
  search.pass(total, "on the samples");
}

}  // namespace aotc::diagnostics::verify
