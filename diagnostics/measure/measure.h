// Times a model. The reports are what `aotc bench` and `aotc profile` print with --json.
#pragma once

#include <filesystem>

#include "diagnostics/json.h"
#include "diagnostics/options.h"

namespace aotc::diagnostics {

/// The latency, throughput and memory of so many callers at once.
Json measureLatency(const BenchmarkOptions& options, int concurrency, const Progress& progress);

/// The time of each launch and kernel. Unless `trace` is empty, the first calls are written there.
Json profileKernels(const BenchmarkOptions& options, const std::filesystem::path& trace,
                    const Progress& progress);

/// Warms up a model for a GPU, and saves it with the algorithms that this chose, in its own form.
Json tuneAlgorithms(const CallOptions& options, const std::filesystem::path& output,
                    const Progress& progress);

}  // namespace aotc::diagnostics
