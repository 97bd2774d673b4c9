// Turns recorded steps into CUDA graphs.
#pragma once

#include <span>
#include <vector>

#include "loader/cuda/recording.h"

namespace aotc::loader::cuda {

/// The steps [begin, end) of a recording, as a graph.
struct Segment {
  /// Launching a graph costs about as much as launching a few kernels.
  static constexpr size_t kShortest = 3;

  size_t begin;
  size_t end;
  /// Null if they could not be captured.
  Handle executable;
};

/// The segments, with no graphs yet, that lie between the steps for which `isLeftOut` holds.
template <typename IsLeftOut>
std::vector<Segment> segmentsAround(size_t steps, const IsLeftOut& isLeftOut) {
  std::vector<Segment> segments;
  for (size_t begin = 0, end = 0; begin < steps; begin = ++end) {
    while (end < steps && !isLeftOut(end)) ++end;
    if (end - begin >= Segment::kShortest) segments.push_back({begin, end});
  }
  return segments;
}

/// One thread at a time may use it. Functions throw Error.
class GraphMaker {
 public:
  explicit GraphMaker(const Device& device) : device_(device) {}

  /// Gives the segment a graph of its steps, or updates the one that it has.
  void capture(const Recording& recording, Segment& segment);

  /// Puts the steps from `issued` onwards on the stream, by the graphs of those segments that
  /// `isCurrent`. Returns how many graphs it launched.
  template <typename IsCurrent>
  size_t launch(const Recording& recording, std::span<const Segment> segments, size_t issued,
                void* stream, const IsCurrent& isCurrent) const {
    size_t launched = 0;
    for (const Segment& segment : segments) {
      if (!segment.executable || segment.begin < issued || !isCurrent(segment)) continue;
      recording.issue(device_, issued, segment.begin, stream);
      device_.check(device_.cuGraphLaunch(segment.executable.get(), stream), "launch a graph");
      issued = segment.end;
      ++launched;
    }
    recording.issue(device_, issued, recording.size(), stream);
    return launched;
  }

 private:
  const Device& device_;
  Handle stream_;
};

}  // namespace aotc::loader::cuda
