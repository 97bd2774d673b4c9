#include "loader/cuda/warm_graphs.h"

#include <algorithm>

namespace aotc::loader::cuda {

bool Varying::includes(int64_t word) const {
  return std::ranges::any_of(ranges, [word](const Range& range) {
    return static_cast<uint64_t>(word) - range.first < range.count;
  });
}

void WarmGraphs::capture(uint64_t key, const Recording& recording, const Varying& varying,
                         size_t limit) {
  const auto varies = [&](size_t step) {
    return std::ranges::any_of(recording.argumentsOf(step),
                               [&](int64_t word) { return varying.includes(word); });
  };
  std::vector<Segment> segments = segmentsAround(recording.size(), varies);
  if (segments.empty() || segments[0].end - segments[0].begin != recording.size()) {
    segments.insert(segments.begin(), Segment{0, recording.size()});
  }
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
