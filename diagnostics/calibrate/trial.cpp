#include "diagnostics/calibrate/trial.h"

#include <llvm/ADT/ScopeExit.h>
#include <spdlog/spdlog.h>

#include "diagnostics/inspect/subject.h"
#include "diagnostics/load.h"
#include "diagnostics/verify/tensors.h"
#include "packager/provenance.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::calibrate {
namespace {

using lowering::Calibration;
using packager::CompileOptions;

constexpr std::string_view kArtifact = "model.so";

CompileOptions optionsFor(const CompileOptions& wanted, Calibration calibration) {
  CompileOptions options = wanted;
  if (wanted.device == "cuda") calibration.imitated = lowering::Device::Cuda;
  options.calibration = std::make_shared<Calibration>(calibration);
  options.device = "cpu";
  options.targets = {"native"};
  options.unpacked = options.externalWeights = options.compress = options.sync = false;
  options.dumpDirectory.clear();
  if (calibration.purpose == Calibration::Purpose::Observe || wanted.precision == "tf32")
    options.precision.clear();
  options.progress = [&wanted](std::string_view stage, size_t done, size_t total) {
    if (wanted.progress) wanted.progress(fmt::format("calibrating: {}", stage), done, total);
  };
  return options;
}

CompiledArtifact build(packager::Bundle bundle, const CompileOptions& options,
                       const std::filesystem::path& path) {
  for (packager::Bundle::Entry& entry : bundle.entries) entry.variants.clear();
  {
    // The final build has the same warnings.
    const spdlog::level::level_enum level = spdlog::get_level();
    const auto restore = llvm::make_scope_exit([level] { spdlog::set_level(level); });
    if (level > spdlog::level::debug) spdlog::set_level(spdlog::level::err);
    packager::compile(bundle, path, options);
  }
  LoadOptions load = loadOptionsFor({.opLibraries = options.opLibraries});
  load.verifyWeights = false;
  load.mapWeights = true;
  load.blocks = inspect::readMetadata(path).example_blocks();
  try {
    return CompiledArtifact::load(path, load);
  } catch (const Error& error) {
    if (error.code() == AOTC_INTERNAL) throw;
    std::string_view cause = error.what();
    if (cause.starts_with(path.native() + ": ")) cause.remove_prefix(path.native().size() + 2);
    throw UserError("calibration has to run the model here, and cannot: {}", cause);
  }
}

Tensor rowMajor(const Tensor& tensor) {
  return tensor.contiguous() ? tensor : verify::copyOf(tensor.raw());
}

}  // namespace

Trial::Trial(packager::Bundle bundle, const CompileOptions& options, const Calibration& calibration)
    : purpose_(calibration.purpose),
      model_(build(std::move(bundle), optionsFor(options, calibration), scratch_.file(kArtifact))) {
  const format::Metadata metadata = inspect::readMetadata(scratch_.file(kArtifact));
  for (const format::Entry& entry : metadata.entries()) {
    const format::Provenance provenance = packager::provenanceOf(entry, metadata);
    layers_.emplace_back(provenance.layers().begin(), provenance.layers().end());
  }
}

Trial::Outcome Trial::run(const Call& call, const std::vector<uint8_t>& switches) const {
  const Entry& entry = model_.entries().at(call.entry);
  std::vector<Argument> inputs = call.inputs;
  Results written;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (entry.inputs[i].written)
      inputs[i].tensor = written.emplace_back(verify::copyOf(inputs[i].tensor.raw()));
  }
  if (purpose_ == Calibration::Purpose::Compare) {
    inputs.emplace_back(std::string(Calibration::kSwitchesName),
                        Tensor::view(switches.data(), DType::Bool, {std::ssize(switches)}));
  }

  Outcome outcome;
  try {
    for (const Tensor& output : model_.session().run(inputs, {.entry = entry.name, .seed = 0}))
      outcome.results.push_back(rowMajor(output));
  } catch (const Error& error) {
    if (error.code() != AOTC_BAD_INPUT) throw;
    throw UserError("{}: {} refuses it: {}", call.sample.origin,
                    model_.entries().size() == 1 ? "the model" : "'" + entry.name + "'",
                    error.what());
  }
  if (purpose_ == Calibration::Purpose::Observe) {
    outcome.statistics = outcome.results.back();
    outcome.results.pop_back();
  }
  std::ranges::move(written, std::back_inserter(outcome.results));
  return outcome;
}

}  // namespace aotc::diagnostics::calibrate
