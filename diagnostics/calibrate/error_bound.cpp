#include "diagnostics/calibrate/error_bound.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "diagnostics/calibrate/output_error.h"
#include "diagnostics/calibrate/subset.h"
#include "diagnostics/inspect/layers.h"
#include "diagnostics/inspect/wording.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::calibrate {
namespace {

using lowering::Calibration;

/// For measuring each layer alone, and again for the bisection. A core takes about half a minute.
constexpr double kOperations = 2e12;

/// A layer that the options quantize.
struct Candidate {
  std::string key;
  std::string name;
  /// Its shares of the operations and of the weights, added.
  double cost = 0;
  /// With no other layer quantized.
  double errorAlone = 0;
  /// What that adds to the squared error.
  double harm = 0;
};

/// The first dimensions of the calls, added up. A call that has no batch counts as one.
int64_t countRows(const std::vector<Reference>& references) {
  std::map<size_t, int64_t> byEntry;
  for (const auto& [call, results] : references) {
    const Shape& shape = call.sample.tensors.at(0).tensor.shape();
    byEntry[call.entry] += shape.size() > 1 ? shape[0] : 1;
  }
  return std::max<int64_t>(std::ranges::max(std::views::values(byEntry)), 1);
}

/// The steps and the choice of layers are fitted to the samples, so other data has a larger error.
/// The gap shrinks as the samples grow in number.
double marginFor(int64_t rows) { return 1 + 1 / static_cast<double>(rows); }

/// In the order of the graph. Rounding changes a layer's key, so the two builds' layers are matched
/// by their weights.
std::vector<Candidate> candidatesOf(const Trial& observer, const Trial& quantized) {
  std::set<std::tuple<int, std::string, std::string>> before;
  for (const format::Layer& layer : std::views::join(observer.layers()))
    before.emplace(layer.kind(), layer.weight(), inspect::precisionOf(layer));
  std::set<std::pair<int, std::string>> covered;
  for (const format::Layer& layer : std::views::join(quantized.layers())) {
    if (inspect::isQuantized(layer) &&
        !before.contains({layer.kind(), layer.weight(), inspect::precisionOf(layer)})) {
      covered.emplace(layer.kind(), layer.weight());
    }
  }

  double operations = 1;
  double weights = 1;
  for (const format::Layer& layer : std::views::join(observer.layers())) {
    operations += static_cast<double>(layer.operations());
    weights += static_cast<double>(layer.weight_count());
  }
  std::vector<Candidate> candidates;
  for (const format::Layer& layer : std::views::join(observer.layers())) {
    if (!covered.contains({layer.kind(), layer.weight()})) continue;
    auto found = std::ranges::find(candidates, layer.key(), &Candidate::key);
    if (found == candidates.end())
      found = candidates.insert(found, {layer.key(), inspect::printable(inspect::nameOf(layer))});
    found->cost += static_cast<double>(layer.operations()) / operations +
                   static_cast<double>(layer.weight_count()) / weights;
  }
  return candidates;
}

class Search {
 public:
  Search(double bound, const Evidence& evidence, Calibration& calibration)
      : bound_(bound),
        evidence_(evidence),
        calibration_(calibration),
        rows_(countRows(evidence.references)),
        aim_(bound / marginFor(rows_)) {}

  std::string run() {
    const double first = measureAllQuantized();
    if (first <= aim_ || (candidates_.size() <= 1 && first <= bound_))
      return report(0, first, first);
    if (candidates_.empty()) refuse(first);

    size_t kept = rankAndBisect();
    double error = kept == 0 ? first : measureKeeping(kept);
    // The bisection saw only some of the samples, and a real build also rounds between layers.
    for (size_t round = 1; error > aim_ && kept + 1 < candidates_.size(); ++round) {
      kept = std::min(std::max(kept + round, neededAfter(kept, error)), candidates_.size() - 1);
      error = measureKeeping(kept);
    }
    if (error > bound_) refuse(error);
    return report(kept, first, error);
  }

 private:
  void show(std::string_view stage, size_t done, size_t total) const {
    if (evidence_.options.progress) evidence_.options.progress(stage, done, total);
  }

  /// With no `switches`, it shows its progress.
  double errorOf(const Trial& trial, const std::vector<Reference>& references,
                 const std::vector<uint8_t>& switches = {}) const {
    OutputError error;
    for (size_t done = 0; const Reference& reference : references) {
      if (switches.empty()) show("measuring the error", done++, references.size());
      try {
        error.add(reference, trial.run(reference.call, switches).results);
      } catch (const UserError&) {
        return INFINITY;  // Rounding has made one of the model's checks fail.
      }
    }
    return error.value();
  }

  /// Also finds the candidates.
  double measureAllQuantized() {
    const Trial trial(evidence_.bundle, evidence_.options, calibration_);
    candidates_ = candidatesOf(evidence_.observer, trial);
    return errorOf(trial, evidence_.references);
  }

  /// Leaves the first `count` candidates float, from now on.
  double measureKeeping(size_t count) {
    for (const Candidate& candidate : std::span(candidates_).first(count))
      calibration_.layers.at(candidate.key).staysFloat = true;
    const double error =
        errorOf(Trial(evidence_.bundle, evidence_.options, calibration_), evidence_.references);
    spdlog::debug("with {} layers in float, the error is {:.3g}", count, error);
    return error;
  }

  std::vector<uint8_t> switchesFor(std::span<const Candidate> quantized) const {
    const auto& layers = calibration_.layers;
    std::vector<uint8_t> switches(layers.size());
    for (const Candidate& candidate : quantized)
      switches[std::distance(layers.begin(), layers.find(candidate.key))] = 1;
    return switches;
  }

  /// Returns how many candidates to keep, which is fewer than all.
  size_t rankAndBisect() {
    Calibration switched = calibration_;
    switched.purpose = Calibration::Purpose::Compare;
    const Trial trial(evidence_.bundle, evidence_.options, switched);
    rank(trial);
    // The margin is no reason to give up.
    if (candidates_.back().errorAlone > aim_) aim_ = bound_;

    const size_t steps = std::bit_width(candidates_.size());
    const std::vector<Reference> subset = subsetFor(steps);
    size_t done = 0;
    const auto isTooFew = [&](size_t kept) {
      show("choosing layers to keep in float", done++, steps);
      return errorOf(trial, subset, switchesFor(std::span(candidates_).subspan(kept))) > aim_;
    };
    const auto counts = std::views::iota(size_t{0}, candidates_.size() - 1);
    return std::ranges::partition_point(counts, isTooFew) - counts.begin();
  }

  std::vector<Reference> subsetFor(size_t runs) const {
    return subsetOf(evidence_.references, kOperations / static_cast<double>(runs),
                    evidence_.observer);
  }

  /// Puts the most harmful first, and the least harmful last.
  void rank(const Trial& trial) {
    const std::vector<Reference> subset = subsetFor(candidates_.size());
    floor_ = errorOf(trial, subset, switchesFor({}));
    for (size_t done = 0; Candidate & candidate : candidates_) {
      show("measuring each layer", done++, candidates_.size());
      const double error = errorOf(trial, subset, switchesFor({&candidate, 1}));
      candidate.errorAlone = error;
      candidate.harm = error > floor_ ? error * error - floor_ * floor_ : 0;
      spdlog::debug("{} alone: {:.3g}", candidate.name, error);
    }
    std::ranges::sort(candidates_, {}, [](const Candidate& candidate) {
      return std::pair(-candidate.harm / (1 + candidate.cost), candidate.key);
    });
    const auto reversed = std::views::reverse(candidates_);
    const auto least = std::ranges::min_element(reversed, {}, &Candidate::errorAlone);
    std::rotate(reversed.begin(), least, least + 1);
  }

  /// How many to keep, if the squared error falls in proportion to the harm that remains.
  size_t neededAfter(size_t kept, double error) const {
    double remaining = 0;
    for (const Candidate& candidate : std::span(candidates_).subspan(kept))
      remaining += candidate.harm;
    if (!std::isfinite(error) || !std::isfinite(remaining) || remaining == 0)
      return kept + (candidates_.size() - kept) / 4;
    const double allowed = remaining * (aim_ * aim_) / (error * error);
    while (remaining > allowed && kept < candidates_.size()) remaining -= candidates_[kept++].harm;
    return kept;
  }

  [[noreturn]] void refuse(double least) const {
    const std::string& precision = evidence_.options.precision;
    const bool blamesPrecision = !precision.empty() && floor_ > bound_;
    throw UserError(
        "--max-error {} cannot be met: the least error that quantizing anything causes is "
        "{:.3g}{}\n"
        "  help: {}",
        bound_, least,
        candidates_.empty() ? "" : fmt::format(", for the layer '{}'", candidates_.back().name),
        blamesPrecision ? fmt::format("--precision {} alone causes {:.3g}, so leave that out",
                                      precision, floor_)
                        : "allow more, or leave out --quantize");
  }

  std::string report(size_t kept, double first, double last) const {
    const std::string samples = inspect::counted(rows_, "sample", "samples");
    if (kept == 0) {
      return fmt::format("the error on {} is {:.3g}, so --max-error {} keeps no layer in float\n",
                         samples, last, bound_);
    }
    std::string text = fmt::format(
        "--max-error {} keeps {} of {} layers in float, which takes the error on {} from {:.3g} to "
        "{:.3g}\n  error alone  layer\n",
        bound_, kept, candidates_.size(), samples, first, last);
    for (const Candidate& candidate : std::span(candidates_).first(kept))
      text += fmt::format("  {:>11.3g}  {}\n", candidate.errorAlone, candidate.name);
    return text;
  }

  double bound_;
  const Evidence& evidence_;
  Calibration& calibration_;
  int64_t rows_;
  /// The error that it tries for, which is no more than the bound.
  double aim_;
  /// The error with nothing quantized, which is that of `--precision`.
  double floor_ = 0;
  std::vector<Candidate> candidates_;
};

}  // namespace

std::string boundError(double bound, const Evidence& evidence, Calibration& calibration) {
  const auto hasResults = [](const Reference& reference) { return !reference.results.empty(); };
  if (std::ranges::none_of(evidence.references, hasResults))
    throw UserError("--max-error has nothing to measure, since the samples' calls have no outputs");
  return Search(bound, evidence, calibration).run();
}

}  // namespace aotc::diagnostics::calibrate
