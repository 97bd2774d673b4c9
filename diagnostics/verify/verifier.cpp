#include "diagnostics/verify/verifier.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "diagnostics/load.h"
#include "diagnostics/verify/against.h"
#include "diagnostics/verify/finite.h"
#include "diagnostics/verify/vectors.h"
#include "diagnostics/verify/weights.h"
#include "loader/runtime/blocks.h"
#include "loader/runtime/builds.h"
#include "packager/blocks.h"
#include "packager/provenance.h"
#include "support/compiler_error.h"
#include "support/error.h"

namespace aotc::diagnostics::verify {
namespace {

constexpr std::string_view kOtherWeights = "it was recorded with other weights";

class Verifier {
 public:
  Verifier(VerifyOptions options, const Progress& progress)
      : options_(std::move(options)), progress_(progress) {}

  std::vector<Check> run() {
    attempt("integrity", Check::Status::Failed, [&](Check& check) { checkIntegrity(check); });
    if (checks_.back().fails()) return checks_;
    chooseBuild();
    chooseBlocks();
    if (!options_.weights.empty()) {
      attempt("weights", Check::Status::Failed, [&](Check& check) {
        model_ = loadModel(options_, /*defersDevice=*/true);
        check.message = options_.weights.string() + " has the model's tensors";
      });
      if (checks_.back().fails()) return checks_;
    }
    replayTests();
    if (!options_.against.empty()) {
      attempt("against", Check::Status::NotRun, [&](Check& check) { compare(check); });
      excuseTestFor(checks_.back());
    }
    if (options_.checksFinite) {
      attempt("finite", Check::Status::NotRun, [&](Check& check) { findNans(check); });
    }
    return checks_;
  }

 private:
  /// A check that throws gets the status `otherwise`.
  void attempt(const char* name, Check::Status otherwise, const std::function<void(Check&)>& body) {
    progress_(name);
    Check& check = checks_.emplace_back(Check{.name = name});
    const auto stop = [&](const char* why) { check = {name, check.entry, otherwise, why}; };
    try {
      body(check);
    } catch (const UserError& error) {
      stop(error.what());
    } catch (const support::Error& error) {
      if (error.code() == support::Code::Internal) throw;
      stop(error.what());
    }
  }

  void checkIntegrity(Check& check) {
    container_ =
        container::read(options_.artifact, {}, *support::ThreadPool::shared(options_.threads));
    const support::Bytes metadata = container_.bytes(container::kMetadataPart);
    for (const loader::Metadata& build : loader::Metadata(metadata).builds()) {
      storedWeights(build, container_);
      listFiles(build, container_);
      if (build->n_entries == 0) throw UserError("the artifact has no entry point");
    }
    metadata_ = packager::parseMetadata(metadata);
    check.message = fmt::format("{} parts, with the content id {}", container_.parts.size(),
                                container_.contentId());
  }

  void chooseBuild() {
    const loader::Metadata chosen = loader::chooseBuild(
        loader::Metadata(container_.bytes(container::kMetadataPart)),
        {.device = loadOptionsFor(options_).device.value_or(Device{}), .rank = options_.rank});
    if (options_.blocks != 0) loader::chooseBlocks(chosen, options_.blocks);
    const auto isChosen = [&](const format::Metadata& build) {
      return build.device() == chosen->device && build.rank() == chosen->rank;
    };
    if (!isChosen(metadata_))
      build_ = &*std::ranges::find_if(*metadata_.mutable_other_builds(), isChosen);
    if (options_.entry.empty()) return;
    std::vector<std::string> names;
    for (const format::Entry& entry : build_->entries()) names.push_back(entry.name());
    entry_ = static_cast<int>(std::ranges::find(names, options_.entry) - names.begin());
    if (entry_ < build_->entries_size()) return;
    throw UserError("there is no entry point '{}'; the entry points are '{}'", options_.entry,
                    fmt::join(names, "', '"));
  }

  /// Each check copies all of the state, so it takes the least that will do for inputs of its own.
  void chooseBlocks() {
    if (options_.blocks == 0 && options_.inputs.empty()) options_.blocks = build_->example_blocks();
    if (options_.blocks != 0) packager::resizeState(*build_, options_.blocks);
  }

  Subject subjectFor(int entry, Check& check) { return subjectOf(model_, options_, entry, check); }

  /// With the blocks that the test was recorded with.
  Subject subjectForTest(int entry, Check& check) {
    if (build_->example_blocks() == 0 || build_->example_blocks() == options_.blocks)
      return subjectFor(entry, check);
    ModelOptions options = options_;
    options.blocks = build_->example_blocks();
    return subjectOf(testedModel_, options, entry, check);
  }

  Subject subjectOf(std::shared_ptr<loader::Model>& model, const ModelOptions& options, int entry,
                    Check& check) {
    check.entry = build_->entries(entry).name();
    if (!model) model = loadModel(options, /*defersDevice=*/true);
    if (model->isForGpu()) model->gpu();
    return {model, *build_, entry};
  }

  void replayTests() {
    const size_t before = checks_.size();
    for (int i = 0; i < build_->entries_size(); ++i) {
      const std::optional<Tensors> test = testOf(container_, *build_, i);
      if (!test || (!options_.entry.empty() && i != entry_)) continue;
      attempt("test", Check::Status::NotRun, [&](Check& check) {
        check.entry = build_->entries(i).name();
        if (suitsWeights(*test, container_, *build_, i, options_.weights)) {
          Subject subject = subjectForTest(i, check);
          return replay(check, subject, *test);
        }
        check.status = Check::Status::NotRun;
        check.message =
            fmt::format("{}\n  help: check these by {}--against MODEL.pt2", kOtherWeights,
                        build_->entries_size() > 1 ? "--entry " + check.entry + " " : "");
      });
    }
    if (checks_.size() > before) return;
    checks_.push_back({"test", "", Check::Status::Skipped, "it was exported without --embed-test"});
  }

  /// A comparison with eager takes the place of a test for other weights, but only of its own entry
  /// point's. One that failed before it chose an entry point has more to say than any.
  void excuseTestFor(const Check& comparison) {
    for (Check& check : checks_) {
      if (!check.message.starts_with(kOtherWeights)) continue;
      if (!comparison.entry.empty() && check.entry != comparison.entry) continue;
      check.status = Check::Status::Skipped;
      check.message = kOtherWeights;
    }
  }

  /// The first that was compiled from the same graph, or failing that has its signature.
  int entryLike(const Archive& archive) const {
    const auto& entries = build_->entries();
    auto found = std::ranges::find_if(entries, [&](const format::Entry& entry) {
      return std::ranges::equal(packager::provenanceOf(entry, *build_).nodes(),
                                archive.provenance().nodes(), {}, &format::Node::fingerprint,
                                &format::Node::fingerprint);
    });
    if (found == entries.end()) {
      found = std::ranges::find_if(entries, [&](const format::Entry& entry) {
        return archive.signatureDifference(entry).empty();
      });
    }
    return found == entries.end() ? 0 : static_cast<int>(found - entries.begin());
  }

  void compare(Check& check) {
    const Archive& archive = archive_.emplace(options_.against);
    if (options_.entry.empty()) entry_ = entryLike(archive);
    Subject subject = subjectFor(entry_, check);
    check.message = archive.signatureDifference(subject.entry());
    if (!check.message.empty()) {
      check.status = Check::Status::Failed;
      return;
    }
    std::optional<Tensors> sample;
    try {
      sample = archive.sample();
    } catch (const UserError& error) {
      spdlog::debug("{}", error.what());
    }
    inputs_ = chooseInputs(options_, subject, sample);
    progress_("loading the archive in torch");
    eager_.emplace(archive, *build_, subject.entry(), options_.opLibraries, options_.threads);
    if (!options_.weights.empty()) {
      Tensors weights = readWeights(options_.weights, *build_, subject.entry());
      const Tensors archived = archive.parameters();
      std::erase_if(weights, [&](const auto& given) {
        const auto own = archived.find(given.first);
        return own == archived.end() || typeOf(own->second) != typeOf(given.second) ||
               isSame(own->second, given.second);
      });
      eager_->setWeights(weights);
    }
    compareWithEager(check, subject, *eager_, archive, *inputs_, options_, progress_);
  }

  void findNans(Check& check) {
    Subject subject = subjectFor(entry_, check);
    // The comparison is the check before this one.
    const bool hasEager = eager_ && checks_.end()[-2].status != Check::Status::NotRun;
    Eager* eager = hasEager ? &*eager_ : nullptr;
    const Archive* archive = hasEager ? &*archive_ : nullptr;
    if (!options_.samples.empty()) {
      if (!hasEager) inputs_ = chooseInputs(options_, subject, std::nullopt);
      return checkFiniteOnSamples(check, subject, inputs_->calls, eager, archive, progress_);
    }
    const bool areChosen = !options_.inputs.empty() || !options_.sizes.empty();
    const auto test = areChosen ? std::nullopt : testOf(container_, *build_, entry_);
    std::vector<Tensors> choices;
    for (const bool zeros : {false, true}) {
      if (!hasEager) inputs_ = chooseInputs(options_, subject, test, zeros);
      choices.push_back(hasEager ? eager_->vary(inputs_->sample, inputs_->shapes, 0, zeros)
                                 : inputs_->sample);
    }
    checkFinite(check, subject, choices, eager, archive);
    if (inputs_->areMadeUp) check.message += "; the inputs were made up";
  }

  VerifyOptions options_;
  const Progress& progress_;
  std::vector<Check> checks_;
  container::Container container_;
  format::Metadata metadata_;
  format::Metadata* build_ = &metadata_;
  int entry_ = 0;
  /// Loaded only for a check that needs it.
  std::shared_ptr<loader::Model> model_;
  std::shared_ptr<loader::Model> testedModel_;
  std::optional<Archive> archive_;
  std::optional<Inputs> inputs_;
  std::optional<Eager> eager_;
};

}  // namespace

std::vector<Check> runChecks(const VerifyOptions& options, const Progress& progress) {
  return Verifier(options, progress).run();
}

}  // namespace aotc::diagnostics::verify
