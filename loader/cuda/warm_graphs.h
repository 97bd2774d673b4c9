// The graphs that a warm-up captures. They are never updated, since that takes another capture.
//
// Each shape gets a graph of the whole call, for as long as the caller's tensors stay where they
// were. For when they move, it gets graphs of the segments between the steps that touch its
// outputs, and of those between the steps that touch any of them.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "loader/cuda/graph_maker.h"

namespace aotc::loader::cuda {

/// The words of a recording that another call of the same shape may not have: addresses in the
/// caller's tensors, and the seed. A word that is mistaken either way only costs time.
struct Varying {
  struct Range {
    uint64_t first;
    uint64_t count;
  };

  /// The outputs and the seed, which are the likeliest to change.
  std::vector<Range> fresh;
  std::vector<Range> inputs;
};

/// One thread at a time may use it. Functions throw Error.
class WarmGraphs {
 public:
  explicit WarmGraphs(GraphMaker& maker) : maker_(maker) {}

  /// Replaces what the key has. The oldest keys beyond `limit` are dropped.
  void capture(uint64_t key, const Recording& recording, const Varying& varying, size_t limit);
  /// As `GraphMaker::launch`, unless the key has no graphs: it then does nothing.
  std::optional<size_t> launch(uint64_t key, const Recording& recording, size_t issued,
                               void* stream) const;

  void clear() { entries_.clear(); }
  size_t size() const { return entries_.size(); }

 private:
  struct Entry {
    uint64_t key;
    Recording recording;
    /// By their starts, and then the longest first.
    std::vector<Segment> segments;
  };

  GraphMaker& maker_;
  /// The latest first.
  std::list<Entry> entries_;
};

}  // namespace aotc::loader::cuda
