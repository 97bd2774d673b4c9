#include "diagnostics/verify/against.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>

#include "diagnostics/verify/accuracy.h"
#include "diagnostics/verify/contributions.h"
#include "diagnostics/verify/fault_locator.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::verify {
namespace {

/// A GPU captures its graph in the second, and replays it in the third.
constexpr int kCalls = 3;

class Comparison {
 public:
  Comparison(Check& check, Subject& subject, Eager& eager, const Archive& archive,
             const Inputs& inputs, const VerifyOptions& options, const Progress& progress)
      : check_(check),
        subject_(subject),
        eager_(eager),
        archive_(archive),
        inputs_(inputs),
        options_(options),
        progress_(progress) {}

  void run() {
    inputs_.calls.empty() ? compareAtSizes() : compareSamples();
    if (check_.fails()) return;
    if (calls_ == 0)
      throw UserError("{}\n  help: give inputs that the model takes, by --inputs", obstacle_);
    const auto worst = std::ranges::max_element(
        check_.results, {}, [](const Accuracy& result) { return result.error.relative(); });
    if (worst != check_.results.end()) return conclude(*worst);
    if (options_.maxError)
      throw UserError("--max-error has nothing to measure, since no output is free of chance");
    check_.message = agreement() + remarks();
  }

 private:
  enum class End : uint8_t {
    Compared,
    /// By the artifact's guards, which eager's graph does not have.
    Refused,
    /// By eager. The artifact need not compute an element that nothing uses, and so need not fail.
    Raised,
  };

  /// What it takes to make a call again.
  struct Start {
    Tensors inputs;
    Tensors state;
  };

  void compareAtSizes() {
    const auto others =
        inputs_.areChosen ? std::vector<std::vector<Shapes>>() : otherSizes(subject_);
    total_ = kCalls * (1 + others.size());
    if (compareAt(inputs_.shapes) == End::Refused) throw UserError("{}", obstacle_);
    for (const std::vector<Shapes>& choices : others) {
      done_ += kCalls;
      for (const Shapes& shapes : choices) {
        if (check_.fails() || compareAt(shapes) == End::Compared) break;
      }
    }
  }

  /// Each in a fresh session. None may be left out, or the figures would not be of the user's data.
  void compareSamples() {
    total_ = inputs_.calls.size();
    for (const auto& [origin, inputs] : inputs_.calls) {
      subject_.reset();
      eager_.reset();
      origin_ = origin;
      if (compare(inputs, 0) != End::Compared) throw UserError("{}: {}", origin, obstacle_);
      if (check_.fails()) return;
      ++calls_;
      ++done_;
    }
  }

  /// Once every call has passed. `worst` is the result with the greatest relative error.
  void conclude(const Accuracy& worst) {
    const double error = worst.error.relative();
    if (options_.maxError && error > *options_.maxError) {
      check_.status = Check::Status::Failed;
      check_.message = fmt::format(
          "{} has a relative error of {:.3g} over {} call{}, which is above --max-error {}",
          subject_.nameOf(worst.key), error, calls_, calls_ == 1 ? "" : "s", *options_.maxError);
      check_.nodes.clear();
      check_.reason.clear();
    } else {
      check_.message = agreement();
      if (options_.maxError || !rough_.empty())
        check_.message += fmt::format("; the relative error is {:.3g}", error);
      if (options_.maxError)
        check_.message += fmt::format(", within --max-error {}", *options_.maxError);
    }
    check_.message += remarks();
    if (check_.fails() || options_.ranksLayers) rankLayers(worst);
  }

  std::string agreement() const {
    return fmt::format(
        "{} call{} with eager, {}", calls_, calls_ == 1 ? " agrees" : "s agree",
        inputs_.calls.empty() ? fmt::format("at {}", fmt::join(sizes_, "; ")) : "on the samples");
  }

  std::string remarks() const {
    std::string text = inputs_.areMadeUp ? "; the inputs were made up" : "";
    if (!hasSameGraph()) text += "; the archive's graph is not the one that it was compiled from";
    return text + remarkOnRough(rough_);
  }

  void rankLayers(const Accuracy& result) {
    const auto& [inputs, state] = worstCalls_.at(result.key);
    try {
      check_.contributions =
          findContributions(subject_, eager_, archive_, inputs, state, result.key, progress_);
    } catch (const UserError& error) {
      spdlog::warn("cannot rank the layers: {}", error.what());
    }
    check_.contributionsTo = fmt::format("{} in {}", subject_.nameOf(result.key), result.worstCall);
    if (!check_.fails() || check_.contributions.empty()) return;
    check_.nodes = check_.contributions[0].nodes;
    check_.reason = "these add the most to the error";
  }

  /// Another release may take fingerprints in another way, and gets the benefit of the doubt.
  bool hasSameGraph() const {
    return subject_.build().compiler_version() != aotc_version() ||
           std::ranges::equal(subject_.provenance().nodes(), archive_.provenance().nodes(), {},
                              &format::Node::fingerprint, &format::Node::fingerprint);
  }

  End compareAt(const Shapes& shapes) {
    if (!tried_.insert(shapes).second) return End::Raised;
    End end = compareCalls(shapes, /*zeros=*/false);
    if (end == End::Raised) end = compareCalls(shapes, /*zeros=*/true);
    return end;
  }

  /// Returns how the first ended.
  End compareCalls(const Shapes& shapes, bool zeros) {
    subject_.reset();
    eager_.reset();
    for (int call = 0; call < kCalls && !check_.fails(); ++call) {
      const Tensors inputs = eager_.vary(inputs_.sample, shapes, call, zeros);
      spdlog::debug("call {} at {}", call + 1, subject_.sizesOf(inputs));
      const End end = compare(inputs, call);
      if (end != End::Compared) return call == 0 ? end : End::Compared;
      if (call == 0) sizes_.push_back(subject_.sizesOf(inputs));
      if (const Tensors noise = noiseForBlankState(subject_.state(), unwritten_); !noise.empty()) {
        subject_.setState(noise);
        eager_.setState(noise);
      }
      ++calls_;
    }
    compareWithCounts(shapes, zeros);
    return End::Compared;
  }

  /// A blank mask or length hides what it selects from. So each is tried as 1, which suits a mask,
  /// and as 2, which gives a softmax a choice.
  void compareWithCounts(const Shapes& shapes, bool zeros) {
    const Tensors state = subject_.state();
    const std::set<std::string> keys = unwritten_;
    for (const uint8_t count : {1, 2}) {
      const Tensors counts = countsForBlankState(state, keys, count);
      if (counts.empty() || check_.fails()) return;
      subject_.setState(counts);
      eager_.setState(counts);
      const int call = kCalls + count - 1;
      const Tensors inputs = eager_.vary(inputs_.sample, shapes, call, zeros);
      if (compare(inputs, call, /*mayBeInvalid=*/true) != End::Compared) return;
      ++calls_;
    }
  }

  /// If the state `mayBeInvalid`, the artifact may refuse it.
  End compare(const Tensors& inputs, int call, bool mayBeInvalid = false) {
    show("comparing with eager", call);
    const Tensors state = subject_.state();
    const Outcome actual = subject_.call(inputs, 0);
    if (!actual.error.empty() && (mayBeInvalid || !reachesALaunch(inputs, state))) {
      return giveUp(End::Refused, "the artifact refuses the inputs: " + actual.error);
    }
    Eager::Call expected = eager_.call(inputs);
    if (!expected.error.empty()) return giveUp(End::Raised, "eager raises " + expected.error);
    unwritten_ = expected.same;
    // In a bundle, another entry point may have given such state its first value.
    for (const std::string& key : expected.same) {
      if (actual.error.empty() && isSame(state.at(key), actual.results.at(key))) {
        expected.results.erase(key);
      }
    }

    std::optional<Difference> difference = Difference{"", actual.error};
    std::vector<Accuracy> figures;
    const auto judge = [&] {
      figures = measureCall(subject_, actual.results, expected.results, expected.isRandom,
                            nameOf(inputs, call));
      difference = firstDifference(actual.results, underTolerances(expected.results, figures));
    };
    if (actual.error.empty()) judge();
    // Only the sensitivity says which results are random, and so beyond the reach of a bound.
    if (actual.error.empty() && (difference || (options_.maxError && expected.isRandom))) {
      show("measuring the effect of rounding in eager", call);
      expected.results.merge(eager_.sensitivity());
      judge();
      if (difference && expected.isRandom) {
        difference = subject_.differenceFrom(underTolerances(expected.results, figures), inputs,
                                             state, /*isRandom=*/true);
      }
    }
    for (const Accuracy& result : figures) {
      if (accumulate(check_.results, result)) worstCalls_[result.key] = {inputs, state};
    }
    if (difference) {
      fail(*difference, inputs, state, call);
    } else {
      rough_.merge(subject_.roughAmong(actual.results, underTolerances(expected.results, figures)));
      noteNans(actual.results, expected.results);
      // So that the next call is judged alone, and not by the chance or the rounding of this one.
      subject_.setState(expected.results);
    }
    return End::Compared;
  }

  /// Leaves out what `--max-error` will judge, once all calls are made. A wrong shape or a stray
  /// NaN is a fault to trace at once.
  Tensors underTolerances(Tensors expected, const std::vector<Accuracy>& figures) const {
    for (const Accuracy& result : figures) {
      if (options_.maxError && std::isfinite(result.error.greatest())) expected.erase(result.key);
    }
    return expected;
  }

  std::string nameOf(const Tensors& inputs, int call) const {
    if (!origin_.empty()) return origin_;
    return fmt::format("call {} at {}", call + 1, subject_.sizesOf(inputs));
  }

  void show(std::string_view stage, int call) const {
    progress_(fmt::format("{}: call {}/{}", stage, done_ + std::min(call + 1, kCalls), total_));
  }

  bool reachesALaunch(const Tensors& inputs, const Tensors& state) {
    bool reaches = false;
    subject_.setState(state);
    subject_.call(inputs, 0, [&](const ObservedTensor&) { reaches = true; });
    return reaches;
  }

  End giveUp(End end, const std::string& why) {
    spdlog::debug("{}", why);
    if (obstacle_.empty()) obstacle_ = why;
    return end;
  }

  void fail(const Difference& difference, const Tensors& inputs, const Tensors& state, int call) {
    check_.status = Check::Status::Failed;
    check_.message = fmt::format("in {}, {}", nameOf(inputs, call), subject_.explain(difference));
    progress_("finding the node at fault");
    check_.nodes.clear();
    try {
      const Divergence divergence = findDivergence(subject_, eager_, archive_, inputs, state);
      locateFault(check_, divergence, difference.key, subject_, eager_, archive_, options_);
    } catch (const UserError& error) {
      spdlog::warn("cannot find the node at fault: {}", error.what());
    }
  }

  /// They are worth knowing of even in a call that agrees.
  void noteNans(const Tensors& actual, const Tensors& expected) {
    for (const auto& [key, tensor] : actual) {
      if (!expected.contains(key)) continue;
      if (!check_.nodes.empty() || !hasNan(tensor)) continue;
      const std::vector<std::string> makers = eager_.nanMakers();
      const std::optional<size_t> maker =
          makers.empty() ? std::nullopt : archive_.makerOf(makers[0]);
      if (!maker) continue;
      check_.nodes.emplace_back(archive_.provenance(), *maker);
      check_.reason = fmt::format("both sides have a NaN in {}, and eager makes the first here",
                                  subject_.nameOf(key));
    }
  }

  Check& check_;
  Subject& subject_;
  Eager& eager_;
  const Archive& archive_;
  const Inputs& inputs_;
  const VerifyOptions& options_;
  const Progress& progress_;
  /// For the progress: the calls before those of these sizes or this sample, and all that are
  /// planned.
  size_t done_ = 0;
  size_t total_ = 0;
  /// That of the sample that is being compared, if one is.
  std::string origin_;
  /// By the key of a result.
  std::map<std::string, Start> worstCalls_;
  std::set<Shapes> tried_;
  std::vector<std::string> sizes_;
  int calls_ = 0;
  std::set<std::string> rough_;
  /// The keys of the state that the last call left as it was.
  std::set<std::string> unwritten_;
  /// The first reason why a call was not compared.
  std::string obstacle_;
};

}  // namespace

void compareWithEager(Check& check, Subject& subject, Eager& eager, const Archive& archive,
                      const Inputs& inputs, const VerifyOptions& options,
                      const Progress& progress) {
  Comparison(check, subject, eager, archive, inputs, options, progress).run();
}

}  // namespace aotc::diagnostics::verify
