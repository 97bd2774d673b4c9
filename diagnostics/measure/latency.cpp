#include <fstream>
#include <future>

#include "diagnostics/measure/benchmark.h"
#include "diagnostics/measure/latencies.h"
#include "diagnostics/measure/measure.h"
#include "support/compiler_error.h"

namespace aotc::diagnostics {
namespace {

/// getrusage would not do: its peak includes that of the program that started this one.
uint64_t peakResidentBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (uint64_t kib = 0; word == "VmHWM:" && status >> kib) return kib << 10;
  }
  throw UserError("/proc/self/status does not give the peak of resident memory");
}

/// Runs `body(i)` for each caller at once, the first on this thread. Throws what any of them threw.
template <typename Body>
void onEachThread(int callers, const Body& body) {
  std::vector<std::future<void>> others;
  for (int i = 1; i < callers; ++i) others.push_back(std::async(std::launch::async, body, i));
  body(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace

Json measureLatency(const BenchmarkOptions& options, int concurrency, const Progress& progress) {
  const uint64_t residentBefore = peakResidentBytes();
  const Benchmark benchmark(options);
  progress("measuring");
  std::vector<std::unique_ptr<Benchmark::Caller>> callers(concurrency);
  std::vector<Latencies> latencies(concurrency);
  onEachThread(concurrency, [&](int i) {
    callers[i] = std::make_unique<Benchmark::Caller>(benchmark);
    callers[i]->warmUp(options);
  });

  const Clock::time_point start = Clock::now();
  const Budget each(options);
  onEachThread(concurrency, [&](int i) {
    Latencies own = std::move(latencies[i]);  // Neighbours would share a cache line.
    for (Budget budget = each; budget.allowsAnother();) own.add(callers[i]->call().length);
    latencies[i] = std::move(own);
  });
  const double seconds = millisecondsOf(Clock::now() - start) / 1e3;
  Latencies all;
  for (const Latencies& own : latencies) all.add(own);

  const aotc_model_info info = benchmark.model().info();
  uint64_t stateBytes = 0;
  for (const loader::StateTensor& tensor : benchmark.model().state()) stateBytes += tensor.bytes;
  Json report = benchmark.describe();
  report.update(Json{{"concurrency", concurrency},
                     {"load_ms", millisecondsOf(benchmark.loadTime())},
                     {"first_call_ms", millisecondsOf(benchmark.firstCallTime())},
                     {"calls", all.count()},
                     {"seconds", seconds},
                     {"calls_per_second", static_cast<double>(all.count()) / seconds}});
  report["latency_ms"] = {
      {"min", millisecondsOf(all.min())},          {"p50", millisecondsOf(all.percentile(50))},
      {"p90", millisecondsOf(all.percentile(90))}, {"p99", millisecondsOf(all.percentile(99))},
      {"max", millisecondsOf(all.max())},          {"mean", millisecondsOf(all.mean())}};
  report["memory_bytes"] = {{"peak_resident", peakResidentBytes()}, {"before_load", residentBefore},
                            {"weights", info.weight_bytes},         {"scratch", info.scratch_bytes},
                            {"state", stateBytes * concurrency},    {"cached", info.cached_bytes}};
  return report;
}

}  // namespace aotc::diagnostics
