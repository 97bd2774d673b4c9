#include "diagnostics/verify/finite.h"

#include <fmt/format.h>

#include <algorithm>

#include "diagnostics/verify/fault_locator.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::verify {
namespace {

constexpr int kCallsWithState = 3;

/// One call, watched.
struct Findings {
  Outcome outcome;
  /// The nodes of the first launch that wrote each, as positions among the entry's.
  std::vector<uint32_t> nanMakers;
  std::vector<uint32_t> infinityMakers;
  /// As opposed to a temporary of the compiler's, where a NaN may be of no account.
  bool isNanInValue = false;
};

Findings watch(Subject& subject, const Tensors& inputs, int seed) {
  Findings found;
  found.outcome = subject.call(inputs, seed, [&](const ObservedTensor& observed) {
    if (found.isNanInValue && !found.nanMakers.empty()) return;
    const Tensor tensor = observed.read();
    if (hasNan(tensor)) {
      if (found.nanMakers.empty()) found.nanMakers = {observed.nodes.begin(), observed.nodes.end()};
      found.isNanInValue |= observed.value != nullptr;
    } else if (found.infinityMakers.empty() && hasInfinity(tensor)) {
      found.infinityMakers = {observed.nodes.begin(), observed.nodes.end()};
    }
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

void nameNodes(Check& check, const Subject& subject, const std::vector<uint32_t>& nodes) {
  for (const uint32_t node : nodes) check.nodes.emplace_back(subject.provenance(), node);
}

/// Returns whether it found anything wrong.
bool judge(Check& check, const Subject& subject, const Findings& found) {
  const std::optional<std::string> nan = findIn(found.outcome.results, "", hasNan);
  if (nan || found.isNanInValue) {
    check.message = nan ? subject.nameOf(*nan) + " has a NaN" : "a NaN arises within the model";
    nameNodes(check, subject, found.nanMakers);
    check.reason = check.nodes.size() == 1
                       ? "its result has the first NaN"
                       : "the kernel that does all of these writes the first NaN";
    if (rankForNan(check.nodes) == 1 && check.nodes.size() > 1) {
      check.reason += ", and this operator is the one with a limited domain";
    }
    return true;
  }
  const std::optional<std::string> infinite = findIn(found.outcome.results, kOutput, hasInfinity);
  if (!infinite) return false;
  check.message = subject.nameOf(*infinite) + " has an infinity";
  nameNodes(check, subject, found.infinityMakers);
  rankForNan(check.nodes);
  check.reason = "the first infinity is written here";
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
    check.reason = "its kernel writes the first NaN, and eager makes one in this node";
    return;
  }
}

}  // namespace

void checkFinite(Check& check, Subject& subject, const std::vector<Tensors>& choices, Eager* eager,
                 const Archive* archive) {
  const int calls = subject.model().state().empty() ? 1 : kCallsWithState;
  std::string error;
  for (const Tensors& inputs : choices) {
    if (const std::optional<std::string> given = findIn(inputs, kInput, hasNan)) {
      check.status = Check::Status::Failed;
      check.message = subject.nameOf(*given) + " has a NaN before the call";
      return;
    }
    subject.reset();
    int made = 0;
    for (; made < calls; ++made) {
      const Findings found = watch(subject, inputs, made);
      if (judge(check, subject, found)) {
        check.status = Check::Status::Failed;
        check.message =
            fmt::format("in call {} at {}, {}", made + 1, subject.sizesOf(inputs), check.message);
        if (eager != nullptr && !found.nanMakers.empty()) {
          askEager(check, *eager, *archive, inputs, made + 1);
        }
        return;
      }
      if (error.empty()) error = found.outcome.error;
      if (!found.outcome.error.empty()) break;
    }
    if (made == 0) continue;
    check.message = fmt::format("no NaN in {} call{} at {}", made, made == 1 ? "" : "s",
                                subject.sizesOf(inputs));
    return;
  }
  throw UserError("{}\n  help: give inputs that the model takes, by --inputs", error);
}

}  // namespace aotc::diagnostics::verify
