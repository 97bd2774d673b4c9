// Replays recurring work as CUDA graphs.
//
// A graph is launched only for steps that equal, word for word, those that it was captured from, so
// no change of addresses, weights, sizes or seeds can make it stale. A step that changes once has
// its graph updated. Updating costs more than launching directly, so a step that keeps changing, as
// one that writes a fresh output does, is left out, and the segments around it are replayed.
//
// Once the cache is full, a shape displaces another only if it recurs far more often. Otherwise a
// mix of more shapes than fit would keep capturing graphs that are gone before they are repaid.
#pragma once

#include <list>
#include <unordered_map>
#include <vector>

#include "loader/cuda/warm_graphs.h"

namespace aotc::loader::cuda {

/// One thread at a time may use it, and its launches must follow each other on the device.
class GraphCache {
 public:
  struct Request {
    /// Tells apart calls whose arguments are bound to differ.
    uint64_t key;
    /// Otherwise it makes do with the graphs that there are.
    bool mayCapture;
    /// Null unless it is a warm-up, which captures at once.
    const Varying* varying;
    /// When it changes, steps are expected to, and that is not held against them.
    uint64_t memoryVersion;
  };

  /// Keeps graphs for at most `limit` kinds of call.
  GraphCache(const Device& device, size_t limit) : maker_(device), warm_(maker_), limit_(limit) {}

  /// Puts the steps from `issued` onwards on the stream. Graphs are captured at a key's second
  /// call. Returns how many it launched, and throws Error.
  size_t run(const Request& request, const Recording& recording, size_t issued, void* stream);

  /// Must be called before any kernel or plan of its recordings is destroyed.
  void clear();
  void forgetWarmUps() { warm_.clear(); }
  /// How many kinds of call have graphs.
  size_t size() const { return captured_.size() + warm_.size(); }

 private:
  struct History {
    /// The call at which the step last changed, or 0.
    uint64_t changedAt = 0;
    bool isLeftOut = false;
  };
  struct Entry {
    uint64_t key;
    Recording recording;
    std::vector<History> steps;
    uint64_t memoryVersion;
    uint64_t calls = 1;
    std::vector<Segment> segments;
  };

  /// An entry whose graphs agree with the recording, or null.
  const Entry* find(uint64_t key, const Request& request, const Recording& recording);
  void countCall(uint64_t key);
  /// Drops the graphs that were used longest ago if it has to, and the key is worth that.
  bool makeRoom(uint64_t key);
  /// Takes over the recording's arguments, and says whether all segments need a new capture.
  static bool note(Entry& entry, const Request& request, const Recording& recording);
  void divide(Entry& entry);

  GraphMaker maker_;
  WarmGraphs warm_;
  size_t limit_;
  /// The latest first. Calls that have been seen only once never displace graphs.
  std::list<Entry> seen_, captured_;
  /// The calls of each key, halved from time to time.
  std::unordered_map<uint64_t, uint64_t> frequencies_;
  uint64_t calls_ = 0;
};

}  // namespace aotc::loader::cuda
