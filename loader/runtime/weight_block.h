// The weights that calls use, and how they are swapped under running calls.
#pragma once

#include <atomic>
#include <memory>

#include "loader/names.h"

namespace aotc::loader {

class WeightBlock {
 public:
  explicit WeightBlock(Mapping made) : made_(std::move(made)), pieces_{made_.bytes()} {}
  /// The artifact's own. When this is destroyed, all but the first `keptBytes`, which are in the
  /// first piece, are discarded.
  WeightBlock(Pieces embedded, size_t keptBytes)
      : pieces_(std::move(embedded)), discarded_(pieces_), isEmbedded_(true) {
    discarded_[0] = discarded_[0].subspan(keptBytes);
  }
  WeightBlock(const WeightBlock&) = delete;
  WeightBlock& operator=(const WeightBlock&) = delete;
  ~WeightBlock() {
    for (const Bytes piece : discarded_) discardPages(piece);
  }

  /// Only a block for a GPU can have several.
  const Pieces& pieces() const { return pieces_; }
  /// Of a block that is in one piece.
  Bytes bytes() const { return pieces_[0]; }
  bool isEmbedded() const { return isEmbedded_; }

 private:
  Mapping made_;
  Pieces pieces_;
  Pieces discarded_;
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
  /// How many threads are copying `*current_`, and in the upper half, the generation of their
  /// process. Those of an earlier one will never finish, and do not count.
  mutable std::atomic<uint64_t> copying_ = 0;
};

}  // namespace aotc::loader
