#include "diagnostics/calibrate/calibrate.h"

#include <spdlog/spdlog.h>

#include "diagnostics/calibrate/error_bound.h"
#include "diagnostics/calibrate/statistics.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics::calibrate {
namespace {

using lowering::Calibration;

void refuseRanks(const packager::Bundle& bundle) {
  for (const packager::Bundle::Entry& entry : bundle.entries) {
    if (entry.archives.size() == 1) continue;
    throw UserError(
        "{}: --calibration cannot run a model of several ranks\n"
        "  help: --quantize also works without it",
        entry.origin);
  }
}

/// Every file is checked before any is run, so that a bad one is found early.
std::vector<Call> readCalls(const std::vector<std::filesystem::path>& files, const Trial& observer,
                            const packager::CompileOptions& options) {
  std::vector<Call> calls;
  for (size_t done = 0; const std::filesystem::path& file : files) {
    if (options.progress) options.progress("reading samples", done++, files.size());
    std::ranges::move(callsOf(readSample(file), observer.model()), std::back_inserter(calls));
  }
  return calls;
}

}  // namespace

void checkRequest(const packager::CalibrationRequest& request,
                  const packager::CompileOptions& options) {
  if (request.samples.empty()) {
    if (!request.maxError) return;
    throw UserError("--max-error needs --calibration, whose samples it measures the error on");
  }
  if (options.quantize.empty())
    throw UserError("--calibration has no effect without --quantize\n  help: add --quantize int8");
  if ((options.quantize == "int8-weights" || options.quantize == "fp8") && !request.maxError) {
    throw UserError(
        "--calibration has no effect on {} without --max-error\n"
        "  help: add that, or choose --quantize int8",
        options.quantize);
  }
}

Outcome calibrate(const packager::CalibrationRequest& request, const packager::Bundle& bundle,
                  const packager::CompileOptions& options) {
  if (request.samples.empty()) return {};
  refuseRanks(bundle);
  packager::checkOptions(options);
  const std::vector<std::filesystem::path> files = listSampleFiles(request.samples);
  const Trial observer(bundle, options, {.purpose = Calibration::Purpose::Observe});
  const std::vector<Call> calls = readCalls(files, observer, options);

  Statistics statistics(observer);
  std::vector<Reference> references;
  for (size_t done = 0; const Call& call : calls) {
    if (options.progress) options.progress("calibrating", done++, calls.size());
    Trial::Outcome outcome = observer.run(call);
    statistics.add(call, outcome.statistics.value());
    if (request.maxError) references.push_back({call, std::move(outcome.results)});
  }
  for (size_t entry = 0; entry < bundle.entries.size(); ++entry) {
    if (!statistics.misses(entry)) continue;
    spdlog::warn("no sample reaches some layers of '{}', which are quantized without calibration",
                 bundle.entries[entry].name);
  }

  auto calibration = std::make_shared<Calibration>(statistics.calibration());
  if (!request.maxError) return {calibration};
  return {calibration,
          boundError(*request.maxError, {bundle, options, observer, references}, *calibration)};
}

}  // namespace aotc::diagnostics::calibrate
