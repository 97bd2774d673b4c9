#include "loader/cuda/warm_graphs.h"

#include <algorithm>

namespace aotc::loader::cuda {
namespace {

bool touches(std::span<const int64_t> words, std::span<const Varying::Range> ranges) {
  return std::ranges::any_of(ranges, [&](const Varying::Range& range) {
    return std::ranges::any_of(words, [&](uint64_t x) { return x - range.first < range.count; });
  });
}

}  // namespace

void WarmGraphs::capture(uint64_t key, const Recording& recording, const Varying& varying,
                         size_t limit) {
  const auto isFresh = [&](size_t i) { return touches(recording.argumentsOf(i), varying.fresh); };
  const auto mayVary = [&](size_t i) {
    return isFresh(i) || touches(recording.argumentsOf(i), varying.inputs);
  };
  std::vector<Segment> segments = segmentsAround(recording.size(), mayVary);
  std::ranges::move(segmentsAround(recording.size(), isFresh), std::back_inserter(segments));
  segments.push_back({0, recording.size()});
  const auto rank = [](const Segment& segment) { return std::pair(segment.begin, ~segment.end); };
  std::ranges::sort(segments, {}, rank);
  segments.erase(std::ranges::unique(segments, {}, rank).begin(), segments.end());
  for (Segment& segment : segments) maker_.capture(recording, segment);
  std::erase_if(entries_, [key](const Entry& entry) { return entry.key == key; });
  entries_.push_front({key, recording, std::move(segments)});
  if (entries_.size() > limit) entries_.pop_back();
}

std::optional<size_t> WarmGraphs::launch(uint64_t key, const Recording& recording, size_t issued,
                                         void* stream) const {
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end() || !entry->recording.hasSameSteps(recording)) return {};
  return maker_.launch(recording, entry->segments, issued, stream, [&](const Segment& segment) {
    return entry->recording.hasSameArguments(recording, segment.begin, segment.end);
  });
}

}  // namespace aotc::loader::cuda
