// The weights that calls use, and how they are swapped under running calls.
#pragma once

#include <atomic>
#include <memory>

#include "loader/memory.h"

namespace aotc::loader {

class WeightBlock {
 public:
  explicit WeightBlock(Mapping made) : made_(std::move(made)), bytes_(made_.bytes()) {}
  /// The artifact's own. When this is destroyed, all but the first `keptBytes` are discarded.
  WeightBlock(Bytes embedded, size_t keptBytes)
      : bytes_(embedded), discarded_(embedded.subspan(keptBytes)), isEmbedded_(true) {}
  WeightBlock(const WeightBlock&) = delete;
  WeightBlock& operator=(const WeightBlock&) = delete;
  ~WeightBlock() { discardPages(discarded_); }

  Bytes bytes() const { return bytes_; }
  bool isEmbedded() const { return isEmbedded_; }

 private:
  Mapping made_;
  Bytes bytes_;
  Bytes discarded_;
  bool isEmbedded_ = false;
};

using SharedWeights = std::shared_ptr<const WeightBlock>;

/// Any thread may use it. A reader never waits, not even in the child of a fork.
class CurrentWeights {
 public:
  CurrentWeights() = default;
  CurrentWeights(const CurrentWeights&) = delete;
  CurrentWeights& operator=(const CurrentWeights&) = delete;
  ~CurrentWeights() { delete current_.load(); }

  /// Null until the first `set`.
  SharedWeights get() const;
  /// The old block lasts until its last reader lets go.
  void set(SharedWeights weights);

 private:
  std::atomic<const SharedWeights*> current_ = nullptr;
  /// How many threads are copying `*current_`.
  mutable std::atomic<int> copying_ = 0;
};

}  // namespace aotc::loader
