#include "loader/cuda/graph_cache.h"

#include <algorithm>
#include <utility>

namespace aotc::loader::cuda {
namespace {

/// A step that changes twice within this many calls is left out...
constexpr uint64_t kRestlessCalls = 16;
/// ...until it has not changed for this many.
constexpr uint64_t kCalmCalls = 256;
/// For each graph that may be kept: how many calls pass before their counts are halved.
constexpr uint64_t kCallsRemembered = 64;

}  // namespace

size_t GraphCache::run(const Request& request, const Recording& recording, size_t issued,
                       void* stream) {
  const uint64_t key = mixHash(request.key, recording.hashOfSteps());
  std::span<const Segment> segments;
  if (limit_ != 0 && recording.size() >= Segment::kShortest) {
    if (request.varying != nullptr) {
      std::erase_if(captured_, [&](const Entry& entry) { return entry.key == key; });
      warm_.capture(key, recording, *request.varying, limit_);
      while (size() > limit_) captured_.pop_back();
    }
    if (const auto launched = warm_.launch(key, recording, issued, stream)) return *launched;
    try {
      if (const Entry* entry = find(key, request, recording)) segments = entry->segments;
    } catch (...) {
      captured_.clear();  // An entry may no longer agree with its graphs.
      throw;
    }
  }
  return maker_.launch(recording, segments, issued, stream, [](const Segment&) { return true; });
}

const GraphCache::Entry* GraphCache::find(uint64_t key, const Request& request,
                                          const Recording& recording) {
  const bool mayCapture = request.mayCapture;
  countCall(key);
  const auto matches = [&](const Entry& entry) {
    return entry.key == key && entry.recording.hasSameSteps(recording);
  };
  if (const auto known = std::ranges::find_if(captured_, matches); known != captured_.end()) {
    if (!mayCapture) {
      return known->recording.hasSameArguments(recording, 0, recording.size()) ? &*known : nullptr;
    }
    captured_.splice(captured_.begin(), captured_, known);
    if (known->recording.hasSameArguments(recording, 0, recording.size()) &&
        std::ranges::none_of(known->steps, &History::isLeftOut)) {
      ++known->calls;
      known->memoryVersion = request.memoryVersion;
      return &*known;
    }
    if (note(*known, request, recording)) {
      divide(*known);
      return &*known;
    }
    for (Segment& segment : known->segments) {
      const auto steps =
          std::span(known->steps).subspan(segment.begin, segment.end - segment.begin);
      if (segment.executable && std::ranges::count(steps, known->calls, &History::changedAt) != 0) {
        maker_.capture(recording, segment);
      }
    }
    return &*known;
  }
  if (!mayCapture || warm_.size() == limit_) return nullptr;
  if (const auto seen = std::ranges::find_if(seen_, matches); seen != seen_.end()) {
    if (!makeRoom(key)) {
      seen_.splice(seen_.begin(), seen_, seen);
      return nullptr;
    }
    captured_.splice(captured_.begin(), seen_, seen);
    note(*seen, request, recording);
    divide(*seen);
    return &*seen;
  }
  seen_.push_front({key, recording, std::vector<History>(recording.size()), request.memoryVersion});
  if (seen_.size() > limit_) seen_.pop_back();
  return nullptr;
}

void GraphCache::countCall(uint64_t key) {
  if (++calls_ % (kCallsRemembered * limit_) == 0) {
    for (auto& known : frequencies_) known.second /= 2;
    std::erase_if(frequencies_, [](const auto& known) { return known.second == 0; });
  }
  ++frequencies_[key];
}

bool GraphCache::makeRoom(uint64_t key) {
  if (size() < limit_) return true;
  // By a margin that chance seldom gives.
  if (frequencies_[key] <= 2 * frequencies_[captured_.back().key] + 4) return false;
  captured_.pop_back();
  return true;
}

void GraphCache::clear() {
  seen_.clear();
  captured_.clear();
  warm_.clear();
}

bool GraphCache::note(Entry& entry, const Request& request, const Recording& recording) {
  const uint64_t now = ++entry.calls;
  const bool hasMoved =
      std::exchange(entry.memoryVersion, request.memoryVersion) != request.memoryVersion;
  bool hasChanged = false;
  bool dividesAnew = false;
  for (size_t i = 0; i < recording.size(); ++i) {
    History& step = entry.steps[i];
    const bool wasLeftOut = step.isLeftOut;
    if (!std::ranges::equal(entry.recording.argumentsOf(i), recording.argumentsOf(i))) {
      hasChanged = true;
      if (hasMoved) continue;
      step.isLeftOut |= step.changedAt != 0 && now - step.changedAt <= kRestlessCalls;
      step.changedAt = now;
    } else if (now - step.changedAt > kCalmCalls) {
      step.isLeftOut = false;
    }
    dividesAnew |= step.isLeftOut != wasLeftOut;
  }
  if (hasChanged) entry.recording = recording;
  return dividesAnew || (hasChanged && hasMoved);
}

void GraphCache::divide(Entry& entry) {
  std::vector<Segment> old = std::exchange(
      entry.segments,
      segmentsAround(entry.steps.size(), [&](size_t i) { return entry.steps[i].isLeftOut; }));
  for (Segment& segment : entry.segments) {
    const auto same = std::ranges::find(old, segment.begin, &Segment::begin);
    if (same != old.end() && same->end == segment.end) {
      segment.executable = std::move(same->executable);
    }
    maker_.capture(entry.recording, segment);
  }
}

}  // namespace aotc::loader::cuda
