// Replays recurring work as CUDA graphs.
//
// A graph is launched only for steps that equal, word for word, those that it was captured from, so
// no change of addresses, weights, sizes or seeds can make it stale. A step that changes once has
// its graph updated. Updating costs more than launching directly, so a step that keeps changing, as
// one that writes a fresh output does, is left out, and the runs of steps around it are replayed.
#pragma once

#include <list>
#include <vector>

#include "loader/cuda/recording.h"

namespace aotc::loader::cuda {

/// One thread at a time may use it, and its launches must follow each other on the device.
class GraphCache {
 public:
  /// Keeps graphs for at most `limit` kinds of call.
  GraphCache(const Device& device, size_t limit) : device_(device), limit_(limit) {}

  /// Puts the steps from `issued` onwards on the stream. `key` tells apart calls whose arguments
  /// are bound to differ. Graphs are captured at a key's second call, or with `warm` at its first.
  /// Returns how many it launched, and throws Error.
  size_t run(uint64_t key, const Recording& recording, size_t issued, bool warm, void* stream);

  /// Must be called before any kernel or plan of its recordings is destroyed.
  void clear();
  /// How many kinds of call have graphs.
  size_t size() const { return captured_.size(); }

 private:
  struct History {
    /// The call at which the step last changed, or 0.
    uint64_t changedAt = 0;
    bool isLeftOut = false;
  };
  struct Run {
    size_t begin;
    size_t end;
    /// Null if it could not be captured.
    Handle executable;
  };
  struct Entry {
    uint64_t key;
    Recording recording;
    std::vector<History> steps;
    uint64_t calls = 1;
    std::vector<Run> runs;
  };

  /// Takes over the recording's arguments, and says whether that changes what is left out.
  static bool note(Entry& entry, const Recording& recording);
  void divide(Entry& entry);
  void capture(const Recording& recording, Run& run);

  const Device& device_;
  size_t limit_;
  /// The latest first. Calls that have been seen only once never displace graphs.
  std::list<Entry> seen_, captured_;
  Handle captureStream_;
};

}  // namespace aotc::loader::cuda
