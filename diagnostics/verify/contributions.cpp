#include "diagnostics/verify/contributions.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "diagnostics/inspect/layers.h"
#include "diagnostics/units.h"
#include "diagnostics/verify/fault_locator.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::verify {
namespace {

/// Both processes hold all of a call's values at once.
constexpr size_t kMostBytes = 2'000'000'000;

/// Those that the nodes belong to. Where some are rounded, the rest are of no account.
std::vector<Contribution::Layer> layersOf(const std::vector<Suspect>& nodes,
                                          const format::Provenance& provenance) {
  std::vector<Contribution::Layer> all;
  std::vector<Contribution::Layer> narrow;
  for (const Suspect& node : nodes) {
    const auto layer = std::ranges::find(provenance.layers(), node.module, &format::Layer::module);
    if (node.module.empty() || layer == provenance.layers().end()) continue;
    if (std::ranges::count(all, node.module, &Contribution::Layer::module) > 0) continue;
    all.push_back({node.module, inspect::precisionOf(*layer)});
    if (layer->weight_format() != "float32") narrow.push_back(all.back());
  }
  return narrow.empty() ? all : narrow;
}

Contribution contributionOf(const std::set<size_t>& nodes, double error, const Archive& archive,
                            const Subject& subject) {
  Contribution own{.error = error};
  for (const size_t node : nodes) own.nodes.emplace_back(archive.provenance(), node);
  own.layers = layersOf(own.nodes, subject.provenance());
  moveToFront(own.nodes, [&](const Suspect& node) {
    return std::ranges::count(own.layers, node.module, &Contribution::Layer::module) > 0;
  });
  putViewsLast(own.nodes);
  return own;
}

/// Independent errors of floats add in squares.
void shareOut(std::vector<Contribution>& all, bool isFloat) {
  const bool hasInfinite =
      std::ranges::any_of(all, [](const Contribution& own) { return std::isinf(own.error); });
  double total = 0;
  for (Contribution& own : all) {
    own.share = isFloat ? own.error * own.error : own.error;
    if (hasInfinite) own.share = std::isinf(own.error) ? 1 : 0;
    total += own.share;
  }
  for (Contribution& own : all) own.share /= total;
}

}  // namespace

std::vector<Contribution> findContributions(Subject& subject, Eager& eager, const Archive& archive,
                                            const Tensors& inputs, const Tensors& state,
                                            const std::string& result, const Progress& progress) {
  progress("ranking the layers");
  Tensors stored;
  std::map<std::string, ir::Value> values;
  size_t bytes = 0;
  const auto keep = [&](ir::Value value, const ObservedTensor& observed) {
    const Tensor tensor = observed.read();
    bytes += loader::denseBytes(tensor.raw());
    if (bytes > kMostBytes) {
      throw UserError("the call's values take more than {}; give samples with fewer rows",
                      formatBytes(kMostBytes));
    }
    stored.insert_or_assign(archive.keyFor(value), tensor);
    values.emplace(archive.keyFor(value), value);
  };
  const Outcome actual = watchValues(subject, archive, inputs, state, keep);
  eager.reset();
  eager.setState(state);
  const Eager::Call expected = eager.call(inputs);
  if (!actual.error.empty() || !expected.error.empty())
    throw UserError("the call fails when it is made again: {}{}", actual.error, expected.error);
  const std::vector<std::string> keys = eager.setSubstitutes(std::exchange(stored, {}));

  std::vector<Contribution> all;
  std::set<ir::Value> known;
  Tensor before = expected.results.at(result);
  const auto charge = [&](const std::vector<ir::Value>& ends, const Tensor& after) {
    const double error = ErrorSums(before, after).relative();
    const std::set<size_t> nodes = nodesBetween(archive, known, ends);
    if (error > 0 && !nodes.empty()) all.push_back(contributionOf(nodes, error, archive, subject));
    known.insert(ends.begin(), ends.end());
    before = after;
  };
  for (size_t i = 0; i < keys.size(); ++i) {
    progress(fmt::format("ranking the layers {}/{}", i, keys.size()));
    charge({values.at(keys[i])}, eager.substitute(i + 1, result));
  }
  charge(valuesOfResult(archive, result), actual.results.at(result));

  shareOut(all, isFloat(before.dtype()));
  std::ranges::sort(all, [](const Contribution& a, const Contribution& b) {
    return std::tie(b.error, a.nodes[0].name) < std::tie(a.error, b.nodes[0].name);
  });
  return all;
}

}  // namespace aotc::diagnostics::verify
