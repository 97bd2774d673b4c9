#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "diagnostics/input_shapes.h"
#include "diagnostics/lines.h"
#include "diagnostics/measure/benchmark.h"
#include "diagnostics/measure/measure.h"
#include "support/compiler_error.h"
#include "support/error.h"

namespace aotc::diagnostics {
namespace {

using loader::schema::Entry;

/// What some runs of kernels add up to.
struct Tally {
  Clock::duration time{};
  double runs = 0;
  double operations = 0;
  double bytes = 0;
  /// How often threads were given work and waited for, and into how many items that was cut.
  double barriers = 0;
  double items = 0;

  void add(const Tally& other) {
    time += other.time;
    runs += other.runs;
    operations += other.operations;
    bytes += other.bytes;
    barriers += other.barriers;
    items += other.items;
  }
};

/// The tallies of call after call.
class Series {
 public:
  void add(const Tally& tally) {
    total_.add(tally);
    if (count_++ % stride_ != 0) return;
    samples_.push_back(tally.time);
    if (samples_.size() < kMostSamples) return;
    for (size_t i = 0; i < kMostSamples / 2; ++i) samples_[i] = samples_[2 * i];
    samples_.resize(kMostSamples / 2);
    stride_ *= 2;
  }

  int64_t count() const { return count_; }

  /// As if every call had taken the median time. A mean would charge a launch for an interruption.
  Tally total() const {
    Tally total = total_;
    std::vector<Clock::duration> sorted = samples_;
    std::ranges::sort(sorted);
    if (count_ != 0) total.time = sorted[(sorted.size() - 1) / 2] * count_;
    return total;
  }

 private:
  static constexpr size_t kMostSamples = 512;

  Tally total_;
  int64_t count_ = 0;
  /// The time of every `stride_`th call.
  std::vector<Clock::duration> samples_;
  int64_t stride_ = 1;
};

struct Event {
  static constexpr int64_t kWholeCall = -1;
  int64_t launch = kWholeCall;
  Clock::time_point begin;
  Tally tally;
};

class Recorder final : public loader::LaunchObserver {
 public:
  Recorder(size_t launchCount, bool traces)
      : launches(launchCount), runners(launchCount), inThisCall_(launchCount), traces_(traces) {
    if (traces) events.reserve(kMostEvents + 1);
  }

  void beginLaunch(int64_t launch, int64_t operations, int64_t bytes) noexcept override {
    current_ = {launch, {}, {{}, 1, static_cast<double>(operations), static_cast<double>(bytes)}};
    current_.begin = Clock::now();
  }

  void sharesOut(int64_t items) noexcept override {
    current_.tally.barriers += 1;
    current_.tally.items += static_cast<double>(items);
  }

  void endLaunch(const void* /*result*/, const int64_t* /*sizes*/) noexcept override {
    current_.tally.time = Clock::now() - current_.begin;
    add(current_);
  }

  void timedLaunch(int64_t launch, int64_t operations, int64_t bytes, std::chrono::nanoseconds age,
                   std::chrono::nanoseconds length, const char* library) noexcept override {
    if (static_cast<size_t>(launch) < runners.size())
      runners[launch] = library != nullptr ? library : "aotc";
    if (!lastEnd_) lastEnd_ = Clock::now();
    add({launch,
         *lastEnd_ - age,
         {length, 1, static_cast<double>(operations), static_cast<double>(bytes)}});
  }

  void endCall(const Benchmark::Caller::Span& span) {
    lastEnd_.reset();
    calls.add({span.length});
    for (size_t i = 0; i < launches.size(); ++i) {
      if (inThisCall_[i].runs != 0) launches[i].add(std::exchange(inThisCall_[i], {}));
    }
    if (traces_) events.push_back({Event::kWholeCall, span.begin, {span.length}});
    traces_ = traces_ && calls.count() < kMostCalls && events.size() < kMostEvents;
  }

  Series calls;
  std::vector<Series> launches;
  /// On a GPU, who did each launch last. Otherwise null.
  std::vector<const char*> runners;
  /// Of the first calls.
  std::vector<Event> events;
  /// The last of them lacks some launches.
  bool isCutShort = false;

 private:
  static constexpr int kMostCalls = 10;
  static constexpr size_t kMostEvents = 100'000;

  void add(const Event& event) noexcept {
    if (static_cast<size_t>(event.launch) >= launches.size()) return;
    inThisCall_[event.launch].add(event.tally);
    if (!traces_) return;
    if (events.size() < kMostEvents) return events.push_back(event);
    isCutShort = true;
  }

  std::vector<Tally> inThisCall_;
  bool traces_;
  Event current_;
  /// Of this call's launches on a GPU.
  std::optional<Clock::time_point> lastEnd_;
};

void checkLaunches(const Entry& entry) {
  if (entry.n_launches == 0 && entry.n_kernels != 0) {
    throw UserError("the artifact does not list its launches\n  help: export it again");
  }
  for (const auto* launch : std::span(entry.launches, entry.n_launches)) {
    if (launch->kernel < entry.n_kernels) continue;
    throw support::Error(support::Code::Corrupt, "the artifact launches a kernel that it lacks");
  }
}

Json originOf(const Entry& entry, const Recorder& recorder, size_t position) {
  const auto& launch = *entry.launches[position];
  const char* runner = recorder.runners[position];
  return {{"launch", position},
          {"kernel", entry.kernels[launch.kernel]->name},
          {"run_by", runner != nullptr ? runner : "aotc"},
          {"module", launch.module},
          {"node", launch.node},
          {"source", launch.source}};
}

/// `row`, with the tally's figures for one of so many calls, and its rates.
Json withFigures(Json row, const Tally& tally, double calls) {
  const double nanoseconds = std::max(millisecondsOf(tally.time) * 1e6, 1.0);
  row.update(Json{{"runs", tally.runs / calls},
                  {"ms", millisecondsOf(tally.time) / calls},
                  {"operations", tally.operations / calls},
                  {"bytes", tally.bytes / calls},
                  {"barriers", tally.barriers / calls},
                  {"items", tally.items / calls},
                  {"gflop_per_second", tally.operations / nanoseconds},
                  {"gb_per_second", tally.bytes / nanoseconds}});
  return row;
}

Json reportOn(const Benchmark& benchmark, const Recorder& recorder) {
  const Entry& entry = benchmark.entry().description();
  const auto calls = static_cast<double>(recorder.calls.count());
  Json launches = Json::array();
  std::vector<Tally> tallies(entry.n_kernels);
  // A kernel is described by the launch at which it spends most.
  std::vector<std::optional<size_t>> slowest(entry.n_kernels);
  Tally total;
  for (size_t i = 0; i < entry.n_launches; ++i) {
    const Tally tally = recorder.launches[i].total();
    const uint32_t kernel = entry.launches[i]->kernel;
    launches.push_back(withFigures(originOf(entry, recorder, i), tally, calls));
    tallies[kernel].add(tally);
    total.add(tally);
    std::optional<size_t>& chosen = slowest[kernel];
    if (!chosen || recorder.launches[*chosen].total().time < tally.time) chosen = i;
  }
  Json report = benchmark.describe();
  std::vector<Sizes> shapes;
  for (const Json& input : report.at("inputs")) shapes.push_back(input.at("shape").get<Sizes>());
  std::vector<Json> kernels;
  for (size_t k = 0; k < entry.n_kernels; ++k) {
    const std::optional<size_t>& chosen = slowest[k];
    if (!chosen) continue;
    Json row = originOf(entry, recorder, *chosen);
    row["extents"] = entry.kernels[k]->extents;
    const std::vector<std::string> sizes = evaluateSizes(splitExtents(entry.kernels[k]->extents),
                                                         benchmark.entry().inputPorts(), shapes);
    row["sizes"] = fmt::format("{}", fmt::join(sizes, " x "));
    kernels.push_back(withFigures(row, tallies[k], calls));
  }
  std::ranges::sort(kernels, {}, [](const Json& row) {
    return std::pair(-row.at("ms").get<double>(), row.at("launch").get<size_t>());
  });

  report["calls"] = recorder.calls.count();
  report["call_ms"] = millisecondsOf(recorder.calls.total().time) / calls;
  report["total"] = withFigures(Json::object(), total, calls);
  report["kernels"] = kernels;
  report["launches"] = launches;
  return report;
}

/// In Chrome's trace event format.
void writeTrace(const std::filesystem::path& path, const Entry& entry, const Recorder& recorder) {
  const auto origin = std::ranges::min(recorder.events, {}, &Event::begin).begin;
  std::vector<Event> ordered = recorder.events;
  std::ranges::sort(ordered, {}, [](const Event& e) { return std::pair(e.begin, e.launch); });
  Json events = Json::array();
  for (const Event& event : ordered) {
    Json& slice = events.emplace_back(Json{{"name", entry.name},
                                           {"cat", "call"},
                                           {"ph", "X"},
                                           {"pid", 1},
                                           {"tid", 1},
                                           {"ts", millisecondsOf(event.begin - origin) * 1e3},
                                           {"dur", millisecondsOf(event.tally.time) * 1e3}});
    if (event.launch == Event::kWholeCall) continue;
    const Json about = withFigures(originOf(entry, recorder, event.launch), event.tally, 1);
    slice.update(Json{{"name", about.at("kernel")}, {"cat", "kernel"}, {"args", about}});
  }
  const std::string text = textOf({{"traceEvents", std::move(events)}}, -1);
  withErrorContext(path.string(),
                   [&] { support::replaceWithFile(path, {support::bytesOf(text)}, false); });
  if (recorder.isCutShort) spdlog::warn("the trace ends within a call: it has too many launches");
}

}  // namespace

Json profileKernels(const BenchmarkOptions& options, const std::filesystem::path& trace,
                    const Progress& progress) {
  const Benchmark benchmark(options);
  const Entry& entry = benchmark.entry().description();
  checkLaunches(entry);
  Benchmark::Caller caller(benchmark);
  Recorder recorder(entry.n_launches, !trace.empty());
  progress("measuring");
  caller.warmUp(options);
  for (Budget budget(options); budget.allowsAnother();) recorder.endCall(caller.call(&recorder));
  if (!trace.empty()) writeTrace(trace, entry, recorder);
  return reportOn(benchmark, recorder);
}

}  // namespace aotc::diagnostics
