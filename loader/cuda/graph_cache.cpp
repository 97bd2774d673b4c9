#include "loader/cuda/graph_cache.h"

#include <algorithm>
#include <utility>

namespace aotc::loader::cuda {
namespace {

/// Launching a graph costs about as much as launching a few kernels.
constexpr size_t kShortestRun = 3;
/// A step that changes twice within this many calls is left out...
constexpr uint64_t kRestlessCalls = 16;
/// ...until it has not changed for this many.
constexpr uint64_t kCalmCalls = 256;

}  // namespace

size_t GraphCache::run(uint64_t key, const Recording& recording, size_t issued, bool warm,
                       void* stream) {
  if (limit_ == 0 || recording.size() < kShortestRun) {
    recording.issue(device_, issued, recording.size(), stream);
    return 0;
  }
  key = mixHash(key, recording.hashOfSteps());
  const auto matches = [&](const Entry& entry) {
    return entry.key == key && entry.recording.hasSameSteps(recording);
  };
  const auto promote = [&](std::list<Entry>& from, std::list<Entry>::iterator entry) {
    captured_.splice(captured_.begin(), from, entry);
    if (captured_.size() > limit_) captured_.pop_back();
  };

  try {
    if (const auto known = std::ranges::find_if(captured_, matches); known != captured_.end()) {
      promote(captured_, known);
      if (note(*known, recording)) divide(*known);
      for (Run& run : known->runs) {
        const auto steps = std::span(known->steps).subspan(run.begin, run.end - run.begin);
        if (run.executable && std::ranges::count(steps, known->calls, &History::changedAt) != 0) {
          capture(recording, run);
        }
      }
    } else if (const auto seen = std::ranges::find_if(seen_, matches); seen != seen_.end()) {
      promote(seen_, seen);
      note(*seen, recording);
      divide(*seen);
    } else {
      seen_.push_front({key, recording, std::vector<History>(recording.size())});
      if (warm) {
        promote(seen_, seen_.begin());
        divide(captured_.front());
      } else {
        if (seen_.size() > limit_) seen_.pop_back();
        recording.issue(device_, issued, recording.size(), stream);
        return 0;
      }
    }
  } catch (...) {
    clear();  // An entry may no longer agree with its graphs.
    throw;
  }

  size_t launched = 0;
  for (const Run& run : captured_.front().runs) {
    if (!run.executable || run.begin < issued) continue;
    recording.issue(device_, issued, run.begin, stream);
    device_.check(device_.cuGraphLaunch(run.executable.get(), stream), "launch a graph");
    issued = run.end;
    ++launched;
  }
  recording.issue(device_, issued, recording.size(), stream);
  return launched;
}

void GraphCache::clear() {
  seen_.clear();
  captured_.clear();
}

bool GraphCache::note(Entry& entry, const Recording& recording) {
  const uint64_t now = ++entry.calls;
  bool hasChanged = false;
  bool dividesAnew = false;
  for (size_t i = 0; i < recording.size(); ++i) {
    History& step = entry.steps[i];
    const bool wasLeftOut = step.isLeftOut;
    if (!std::ranges::equal(entry.recording.argumentsOf(i), recording.argumentsOf(i))) {
      step.isLeftOut |= step.changedAt != 0 && now - step.changedAt <= kRestlessCalls;
      step.changedAt = now;
      hasChanged = true;
    } else if (now - step.changedAt > kCalmCalls) {
      step.isLeftOut = false;
    }
    dividesAnew |= step.isLeftOut != wasLeftOut;
  }
  if (hasChanged) entry.recording = recording;
  return dividesAnew;
}

void GraphCache::divide(Entry& entry) {
  std::vector<Run> old = std::exchange(entry.runs, {});
  for (size_t begin = 0, end = 0; begin < entry.steps.size(); begin = ++end) {
    while (end < entry.steps.size() && !entry.steps[end].isLeftOut) ++end;
    if (end - begin < kShortestRun) continue;
    Run& run = entry.runs.emplace_back(Run{begin, end});
    const auto same = std::ranges::find(old, begin, &Run::begin);
    if (same != old.end() && same->end == end) run.executable = std::move(same->executable);
    capture(entry.recording, run);
  }
}

void GraphCache::capture(const Recording& recording, Run& run) {
  // Graphs only save time. If one cannot be made, as when another thread waits for the whole device
  // during the capture, the steps are launched directly, and that reports any real fault.
  Handle executable = std::move(run.executable);
  // A blocking stream's capture would bar every thread from the legacy stream.
  if (!captureStream_) captureStream_ = device_.makeStream(kStreamNonBlocking);
  if (device_.cuStreamBeginCapture(captureStream_.get(), kCaptureModeRelaxed) != kSuccess) return;
  bool isWhole = true;
  try {
    recording.issue(device_, run.begin, run.end, captureStream_.get());
  } catch (...) {
    isWhole = false;
  }
  void* raw = nullptr;
  if (device_.cuStreamEndCapture(captureStream_.get(), &raw) != kSuccess) return;
  const Handle graph = device_.own(raw, device_.cuGraphDestroy);
  if (!isWhole) return;

  GraphUpdateResult why{};
  if (executable && device_.cuGraphExecUpdate(executable.get(), graph.get(), &why) == kSuccess) {
    run.executable = std::move(executable);
  } else if (device_.cuGraphInstantiateWithFlags(&raw, graph.get(), 0) == kSuccess) {
    run.executable = device_.own(raw, device_.cuGraphExecDestroy);
  }
}

}  // namespace aotc::loader::cuda
