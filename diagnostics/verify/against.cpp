#include "diagnostics/verify/against.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "diagnostics/verify/fault_locator.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::verify {
namespace {

/// A GPU captures its graph in the second, and replays it in the third.
constexpr int kCalls = 3;

class Comparison {
 public:
  Comparison(Check& check, Subject& subject, Eager& eager, const Archive& archive,
             const Inputs& inputs, const ModelOptions& options)
      : check_(check),
        subject_(subject),
        eager_(eager),
        archive_(archive),
        inputs_(inputs),
        options_(options) {}

  void run() {
    if (compareAt(inputs_.shapes) == End::Refused) throw UserError("{}", obstacle_);
    if (!inputs_.areChosen) {
      for (const std::vector<Shapes>& choices : otherSizes(subject_)) {
        for (const Shapes& shapes : choices) {
          if (check_.fails() || compareAt(shapes) == End::Compared) break;
        }
      }
    }
    if (check_.fails()) return;
    if (calls_ == 0)
      throw UserError("{}\n  help: give inputs that the model takes, by --inputs", obstacle_);
    check_.message = fmt::format("{} call{} with eager, at {}", calls_,
                                 calls_ == 1 ? " agrees" : "s agree", fmt::join(sizes_, "; "));
    if (inputs_.areMadeUp) check_.message += "; the inputs were made up";
    if (!hasSameGraph()) {
      check_.message += "; the archive's graph is not the one that it was compiled from";
    }
    check_.message += remarkOnRough(rough_);
  }

 private:
  enum class End : uint8_t {
    Compared,
    /// By the artifact's guards, which eager's graph does not have.
    Refused,
    /// By eager. The artifact need not compute an element that nothing uses, and so need not fail.
    Raised,
  };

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
    if (actual.error.empty()) difference = firstDifference(actual.results, expected.results);
    if (difference && actual.error.empty()) {
      Eager::Sensitivity sensitivity = eager_.sensitivity();
      expected.results.merge(sensitivity.tensors);
      difference = firstDifference(actual.results, expected.results);
      if (difference && sensitivity.isRandom) {
        difference = subject_.differenceFrom(expected.results, inputs, state, /*isRandom=*/true);
      }
    }
    if (difference) {
      fail(*difference, inputs, state, call);
    } else {
      note(actual.results, expected.results);
      // So that the next call is judged alone, and not by the chance or the rounding of this one.
      subject_.setState(expected.results);
    }
    return End::Compared;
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
    check_.message = fmt::format("in call {} at {}, {}", call + 1, subject_.sizesOf(inputs),
                                 subject_.explain(difference));
    check_.nodes.clear();
    try {
      const Divergence divergence = findDivergence(subject_, eager_, archive_, inputs, state);
      locateFault(check_, divergence, difference.key, subject_, eager_, archive_, options_);
    } catch (const UserError& error) {
      spdlog::warn("cannot find the node at fault: {}", error.what());
    }
  }

  /// Of what is worth knowing about a call that agrees.
  void note(const Tensors& actual, const Tensors& expected) {
    rough_.merge(subject_.roughAmong(actual, expected));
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
  const ModelOptions& options_;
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
                      const Inputs& inputs, const ModelOptions& options) {
  Comparison(check, subject, eager, archive, inputs, options).run();
}

}  // namespace aotc::diagnostics::verify
