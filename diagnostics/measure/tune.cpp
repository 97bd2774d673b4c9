#include "diagnostics/measure/benchmark.h"
#include "diagnostics/measure/measure.h"
#include "loader/cuda/choices.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics {

Json tuneAlgorithms(const CallOptions& options, const std::filesystem::path& output,
                    const Progress& progress) {
  const Benchmark benchmark(BenchmarkOptions{options});
  const loader::Model& model = benchmark.model();
  if (!model.isForGpu()) {
    throw UserError(
        "{} was loaded for the CPU, whose kernels are chosen when it is compiled\n"
        "  help: only a model for a GPU has anything to tune",
        options.artifact.string());
  }
  progress("timing");
  const size_t known = model.choices().size();
  Benchmark::Caller(benchmark).call(nullptr, true);
  const bool isBinary = model.info().format == AOTC_FORMAT_BINARY;
  model.save(output, isBinary ? container::Format::Binary : container::Format::Unpacked);
  Json report = benchmark.describe();
  report["choices"] = model.choices().size();
  report["new_choices"] = model.choices().size() - known;
  return report;
}

}  // namespace aotc::diagnostics
