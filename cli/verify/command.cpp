// `aotc verify`: which checks are made, and in what order.
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "cli/command_line.h"
#include "cli/commands.h"
#include "cli/load_options.h"
#include "cli/terminal.h"
#include "cli/verify/against.h"
#include "cli/verify/finite.h"
#include "cli/verify/vectors.h"
#include "cli/verify/weights.h"
#include "loader/runtime/builds.h"
#include "packager/provenance.h"
#include "support/compiler_error.h"
#include "support/error.h"

namespace aotc::cli {
namespace verify {
namespace {

class Verifier {
 public:
  explicit Verifier(const VerifyCommand& command) : command_(command) {}

  std::vector<Check> run() {
    attempt("integrity", Check::Status::Failed, [&](Check& check) { checkIntegrity(check); });
    if (checks_.back().fails()) return checks_;
    chooseBuild();
    if (!command_.weights.empty()) {
      attempt("weights", Check::Status::Failed, [&](Check& check) {
        model_ = loadModel(command_, /*defersDevice=*/true);
        check.message = command_.weights.string() + " has the model's tensors";
      });
      if (checks_.back().fails()) return checks_;
    }
    replayTests();
    if (!command_.against.empty()) {
      attempt("against", Check::Status::NotRun, [&](Check& check) { compare(check); });
    }
    if (command_.checksFinite) {
      attempt("finite", Check::Status::NotRun, [&](Check& check) { findNans(check); });
    }
    return checks_;
  }

 private:
  /// A check that throws gets the status `otherwise`.
  void attempt(const char* name, Check::Status otherwise, const std::function<void(Check&)>& body) {
    progress_.show(name, 0, 1);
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
        container::read(command_.artifact, {}, *support::ThreadPool::shared(command_.threads));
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
        {.device = loadOptionsFor(command_).device.value_or(Device{}), .rank = command_.rank});
    const auto isChosen = [&](const format::Metadata& build) {
      return build.device() == chosen->device && build.rank() == chosen->rank;
    };
    if (!isChosen(metadata_)) build_ = &*std::ranges::find_if(metadata_.other_builds(), isChosen);
    if (command_.entry.empty()) return;
    std::vector<std::string> names;
    for (const format::Entry& entry : build_->entries()) names.push_back(entry.name());
    entry_ = static_cast<int>(std::ranges::find(names, command_.entry) - names.begin());
    if (entry_ < build_->entries_size()) return;
    throw UserError("there is no entry point '{}'; the entry points are '{}'", command_.entry,
                    fmt::join(names, "', '"));
  }

  Subject subjectFor(int entry, Check& check) {
    check.entry = build_->entries(entry).name();
    if (!model_) model_ = loadModel(command_, /*defersDevice=*/true);
    if (model_->isForGpu()) model_->gpu();
    return {model_, *build_, entry};
  }

  void replayTests() {
    const size_t before = checks_.size();
    for (int i = 0; i < build_->entries_size(); ++i) {
      const std::optional<Tensors> test = testOf(container_, *build_, i);
      if (!test || (!command_.entry.empty() && i != entry_)) continue;
      attempt("test", Check::Status::NotRun, [&](Check& check) {
        check.entry = build_->entries(i).name();
        if (suitsWeights(*test, container_, *build_, i, command_.weights)) {
          Subject subject = subjectFor(i, check);
          return replay(check, subject, *test);
        }
        // Only a comparison with eager can take its place.
        const bool isReplaced = !command_.against.empty();
        check.status = isReplaced ? Check::Status::Skipped : Check::Status::NotRun;
        check.message = "it was recorded with other weights";
        if (!isReplaced) check.message += "\n  help: check these by --against MODEL.pt2";
      });
    }
    if (checks_.size() > before) return;
    checks_.push_back({"test", "", Check::Status::Skipped, "it was exported without --embed-test"});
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
    const Archive& archive = archive_.emplace(command_.against);
    if (command_.entry.empty()) entry_ = entryLike(archive);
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
    inputs_ = chooseInputs(command_, subject, sample);
    eager_.emplace(archive, *build_, subject.entry(), command_.opLibraries, command_.threads);
    if (!command_.weights.empty()) {
      Tensors weights = readWeights(command_.weights, *build_, subject.entry());
      const Tensors archived = archive.parameters();
      std::erase_if(weights, [&](const auto& given) {
        const auto own = archived.find(given.first);
        return own == archived.end() || typeOf(own->second) != typeOf(given.second) ||
               isSame(own->second, given.second);
      });
      eager_->setWeights(weights);
    }
    compareWithEager(check, subject, *eager_, archive, *inputs_, command_);
  }

  void findNans(Check& check) {
    Subject subject = subjectFor(entry_, check);
    // The comparison is the check before this one.
    const bool hasEager = eager_ && checks_.end()[-2].status != Check::Status::NotRun;
    const bool areChosen = !command_.inputs.empty() || !command_.sizes.empty();
    const auto test = areChosen ? std::nullopt : testOf(container_, *build_, entry_);
    std::vector<Tensors> choices;
    for (const bool zeros : {false, true}) {
      if (!hasEager) inputs_ = chooseInputs(command_, subject, test, zeros);
      choices.push_back(hasEager ? eager_->vary(inputs_->sample, inputs_->shapes, 0, zeros)
                                 : inputs_->sample);
    }
    checkFinite(check, subject, choices, hasEager ? &*eager_ : nullptr,
                hasEager ? &*archive_ : nullptr);
    if (inputs_->areMadeUp) check.message += "; the inputs were made up";
  }

  const VerifyCommand& command_;
  ProgressLine progress_;
  std::vector<Check> checks_;
  container::Container container_;
  format::Metadata metadata_;
  const format::Metadata* build_ = &metadata_;
  int entry_ = 0;
  /// Loaded only for a check that needs it.
  std::shared_ptr<loader::Model> model_;
  std::optional<Archive> archive_;
  std::optional<Inputs> inputs_;
  std::optional<Eager> eager_;
};

}  // namespace
}  // namespace verify

void execute(const VerifyCommand& command) {
  const bool hasInputs = !command.inputs.empty() || !command.sizes.empty();
  if (hasInputs && command.against.empty() && !command.checksFinite) {
    throw UsageError("--inputs and --sizes need --against or --check-finite");
  }
  const std::vector<verify::Check> checks = verify::Verifier(command).run();
  printReport(checks, command.json);
  const auto failed = std::ranges::find_if(checks, &verify::Check::fails);
  if (failed == checks.end()) return;
  std::fflush(stdout);
  const std::string prefix = command.artifact.string() + ": ";
  std::string_view why = failed->message;
  if (why.starts_with(prefix)) why.remove_prefix(prefix.size());
  const bool hasSource = !failed->nodes.empty() && !failed->nodes[0].source.empty();
  throw UserError("{}{}{}", prefix, why.substr(0, why.find('\n')),
                  hasSource ? "\n  at " + failed->nodes[0].source : "");
}

}  // namespace aotc::cli
