#include "diagnostics/verify/fault_locator.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "diagnostics/load.h"
#include "diagnostics/verify/weights.h"
#include "support/error.h"

namespace aotc::diagnostics::verify {
namespace {

/// Positions among the archive's nodes.
using Nodes = std::set<size_t>;

/// Such as "add_", from "aten.add_.Tensor".
std::string_view plainName(std::string_view op) {
  op.remove_prefix(op.find('.') + 1);
  return op.substr(0, op.find('.'));
}

/// Such as "add", from the same.
std::string_view functionalName(std::string_view op) {
  const std::string_view name = plainName(op);
  return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

/// Adds the makers of `pending` and all that they follow from, but stops at the values of `known`.
void addOrigins(const Archive& archive, std::vector<ir::Value> pending,
                const std::set<ir::Value>& known, Nodes& nodes) {
  while (!pending.empty()) {
    const ir::Value value = pending.back();
    pending.pop_back();
    const std::optional<size_t> maker = archive.makerOf(value);
    if (known.contains(value) || !maker || !nodes.insert(*maker).second) continue;
    const ir::Node& node = *archive.nodes()[*maker];
    std::ranges::copy(operandsOf(node), std::back_inserter(pending));
    forEachBlock(node, [&](const ir::Block& block) {
      std::ranges::copy(block.results, std::back_inserter(pending));
    });
  }
}

/// The nodes between the values that agree and `wrong`, which may be empty.
Nodes suspectsOf(const Archive& archive, const std::vector<ir::Value>& wrong,
                 const std::set<ir::Value>& agreeing) {
  Nodes suspects;
  addOrigins(archive, wrong, agreeing, suspects);
  // A write through a view is no operand of what later reads the tensor.
  Nodes cleared;
  addOrigins(archive, {agreeing.begin(), agreeing.end()}, {}, cleared);
  const size_t end = suspects.empty() ? archive.nodes().size() : *suspects.rbegin();
  for (size_t i = 0; i < end; ++i) {
    const ir::Node& node = *archive.nodes()[i];
    if (plainName(node.op()).ends_with('_') && !cleared.contains(i)) {
      addOrigins(archive, node.results, agreeing, suspects);
    }
  }
  return suspects;
}

/// Each `by` function fills in the check if it can, and says whether it did.
class FaultLocator {
 public:
  FaultLocator(Check& check, const Subject& subject, const Archive& archive,
               const ModelOptions& options)
      : check_(check), subject_(subject), archive_(archive), options_(options) {}

  bool byChangedNode(const Nodes& among) {
    const format::Provenance& ours = subject_.provenance();
    const format::Provenance& theirs = archive_.provenance();
    const Alignment alignment = align(ours, theirs);
    const bool hasFingerprints = subject_.build().compiler_version() == aotc_version();
    // Where the artifact's own nodes start, if it has some that the archive lacks.
    const auto extra = static_cast<size_t>(std::ranges::find(alignment, std::optional<size_t>()) -
                                           alignment.begin());
    const bool hasExtra = extra < alignment.size();
    for (const size_t node : among) {
      const auto twin = static_cast<size_t>(std::ranges::find(alignment, node) - alignment.begin());
      if (hasExtra && node == extra) {
        return name({node}, "the artifact has " + describe(extra) + " in this place");
      }
      if (twin == alignment.size()) return name({node}, "the artifact has no such node");
      if (Suspect(ours, twin).op != Suspect(theirs, node).op) {
        return name({node}, "the artifact has " + describe(twin) + " in this place");
      }
      if (hasFingerprints && ours.nodes(static_cast<int>(twin)).fingerprint() !=
                                 theirs.nodes(static_cast<int>(node)).fingerprint()) {
        return name({node}, "the artifact has this operator with other arguments");
      }
    }
    if (!hasExtra || extra < archive_.nodes().size() || among.size() < extra) return false;
    check_.nodes = {Suspect(ours, extra)};
    check_.reason = "the artifact has this node, and the archive does not";
    return true;
  }

  bool byChangedWeight(const Nodes& among) {
    // Otherwise both sides had those of the file.
    if (!options_.weights.empty()) return false;
    const std::map<std::string, size_t> readers = readersOf(among, /*constants=*/false);
    std::vector<std::string> names;
    for (const auto& [name, reader] : readers) names.push_back(name);
    std::ranges::sort(names, {}, [&](const std::string& name) { return readers.at(name); });
    try {
      if (!weights_ && !names.empty()) {
        weights_.emplace(loadModel(options_, /*defersDevice=*/true), subject_.build(),
                         subject_.entry(), archive_.parameters());
      }
      if (!names.empty()) names = weights_->differing(names);
    } catch (const support::Error& error) {
      spdlog::debug("cannot compare the weights: {}", error.what());
      return false;
    }
    Nodes nodes;
    for (const std::string& name : names) nodes.insert(readers.at(name));
    return name(nodes,
                fmt::format("the artifact has other values for '{}'", fmt::join(names, "' or '")));
  }

  bool byNanOfEager(const Nodes& among, Eager& eager) {
    for (const std::string& key : eager.nanMakers()) {
      const std::optional<size_t> maker = archive_.makerOf(key);
      if (maker && among.contains(*maker)) return name({*maker}, "eager makes a NaN here");
    }
    return false;
  }

  bool byNanOfArtifact(const Nodes& among) {
    if (!name(among, "the artifact makes a NaN here, and eager does not")) return false;
    rankForNan(check_.nodes);
    return true;
  }

  /// Constants are folded away, and so are what is left if another archive has the same nodes and
  /// parameters.
  bool byConstant(const Nodes& among) {
    const std::map<std::string, size_t> readers = readersOf(among, /*constants=*/true);
    if (readers.empty() || archive_.isSourceOf(subject_.build())) return false;
    std::vector<std::string> names;
    Nodes nodes;
    for (const auto& [name, reader] : readers) names.push_back(name), nodes.insert(reader);
    name(nodes, fmt::format("the artifact may have other values for '{}', which it holds folded",
                            fmt::join(names, "' or '")));
    for (const size_t node : among) {
      if (!nodes.contains(node)) check_.nodes.emplace_back(archive_.provenance(), node);
    }
    putViewsLast(check_.nodes);
    return true;
  }

  bool byPlace(const Nodes& among) {
    return name(among,
                among.size() == 1
                    ? "its operands are right, and its result is not"
                    : "these lie between the values that are right and the first that is not");
  }

 private:
  bool name(const Nodes& nodes, std::string reason) {
    if (nodes.empty()) return false;
    for (const size_t node : nodes) check_.nodes.emplace_back(archive_.provenance(), node);
    putViewsLast(check_.nodes);
    check_.reason = std::move(reason);
    return true;
  }

  /// One of the artifact's nodes.
  std::string describe(size_t position) const {
    const Suspect node(subject_.provenance(), position);
    return node.source.empty() ? node.op : fmt::format("{} ({})", node.op, node.source);
  }

  /// For each weight that these nodes read, the first that does.
  std::map<std::string, size_t> readersOf(const Nodes& nodes, bool constants) const {
    const ir::Graph& graph = archive_.graph();
    std::map<ir::Value, std::set<std::string>> names;
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const ir::Role role = graph.inputs[i].role;
      if (role != ir::Role::Argument && (role == ir::Role::Constant) == constants) {
        names[graph.body.parameters[i]] = {graph.inputs[i].name};
      }
    }
    // The reader's own nodes, which have no location, give views and subclasses of weights.
    for (const ir::Node& node : graph.body.nodes) {
      if (node.location >= 0 || node.results.empty()) continue;
      for (const ir::Value operand : operandsOf(node)) {
        names[node.results[0]].insert(names[operand].begin(), names[operand].end());
      }
    }
    std::map<std::string, size_t> readers;
    for (const size_t node : nodes) {
      for (const ir::Value operand : operandsOf(*archive_.nodes()[node])) {
        for (const std::string& weight : names[operand]) readers.emplace(weight, node);
      }
    }
    return readers;
  }

  Check& check_;
  const Subject& subject_;
  const Archive& archive_;
  const ModelOptions& options_;
  std::optional<WeightComparison> weights_;
};

}  // namespace

void locateFault(Check& check, const Divergence& divergence, const std::string& result,
                 const Subject& subject, Eager& eager, const Archive& archive,
                 const ModelOptions& options) {
  const std::vector<ir::Value> wrong =
      divergence.first ? std::vector{*divergence.first} : valuesOfResult(archive, result);
  const Nodes suspects = suspectsOf(archive, wrong, divergence.agreeing);
  // An earlier fault may have been within the tolerance until now.
  Nodes earlier;
  const size_t end = divergence.first ? *suspects.rbegin() : archive.nodes().size();
  for (size_t node = 0; node < end; ++node) earlier.insert(node);

  FaultLocator locator(check, subject, archive, options);
  if (locator.byChangedNode(suspects) || locator.byChangedWeight(suspects)) return;
  if (locator.byChangedNode(earlier) || locator.byChangedWeight(earlier)) return;
  if (divergence.isNanInEager && !divergence.isNanInArtifact &&
      locator.byNanOfEager(suspects, eager))
    return;
  if (divergence.isNanInArtifact && !divergence.isNanInEager && locator.byNanOfArtifact(suspects))
    return;
  if (!locator.byConstant(suspects)) locator.byPlace(suspects);
}

std::vector<ir::Value> valuesOfResult(const Archive& archive, const std::string& result) {
  const ir::Graph& graph = archive.graph();
  for (size_t i = 0; i < graph.body.results.size(); ++i) {
    if (result == keyOf(kOutput, i)) return {graph.body.results[i]};
  }
  std::vector<ir::Value> values;
  if (result.empty()) values = graph.body.results;
  for (const ir::Update& update : graph.updates) values.push_back(update.contents);
  return values;
}

std::set<size_t> nodesBetween(const Archive& archive, const std::set<ir::Value>& known,
                              const std::vector<ir::Value>& ends) {
  Nodes nodes;
  addOrigins(archive, ends, known, nodes);
  return nodes;
}

size_t moveToFront(std::vector<Suspect>& nodes,
                   const std::function<bool(const Suspect&)>& chooses) {
  auto rest = nodes.begin();
  for (auto node = nodes.begin(); node != nodes.end(); ++node) {
    if (chooses(*node)) std::rotate(rest++, node, node + 1);
  }
  return rest - nodes.begin();
}

void putViewsLast(std::vector<Suspect>& nodes) {
  static const std::set<std::string_view> kViews = {"_unsafe_view",
                                                    "alias",
                                                    "as_strided",
                                                    "broadcast_to",
                                                    "chunk",
                                                    "clone",
                                                    "contiguous",
                                                    "detach",
                                                    "diagonal",
                                                    "expand",
                                                    "expand_as",
                                                    "flatten",
                                                    "lift_fresh_copy",
                                                    "mT",
                                                    "moveaxis",
                                                    "movedim",
                                                    "narrow",
                                                    "numpy_T",
                                                    "permute",
                                                    "ravel",
                                                    "reshape",
                                                    "reshape_as",
                                                    "select",
                                                    "slice",
                                                    "split",
                                                    "split_with_sizes",
                                                    "squeeze",
                                                    "swapaxes",
                                                    "swapdims",
                                                    "t",
                                                    "tensor_split",
                                                    "transpose",
                                                    "unbind",
                                                    "unflatten",
                                                    "unfold",
                                                    "unsqueeze",
                                                    "view",
                                                    "view_as"};
  moveToFront(nodes, [](const Suspect& node) { return !kViews.contains(functionalName(node.op)); });
}

size_t rankForNan(std::vector<Suspect>& nodes) {
  static const std::set<std::string_view> kPartial = {
      "acos",      "acosh", "asin",  "atanh", "div",         "erfinv", "fmod",
      "log",       "log10", "log1p", "log2",  "logit",       "pow",    "rsqrt",
      "remainder", "sqrt",  "std",   "xlogy", "true_divide", "var"};
  putViewsLast(nodes);
  return moveToFront(
      nodes, [](const Suspect& node) { return kPartial.contains(functionalName(node.op)); });
}

}  // namespace aotc::diagnostics::verify
