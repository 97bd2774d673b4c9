// What the two attention kernels share. A block takes some queries of one head through the keys, a
// tile at a time, with softmax done online. The scores never leave its registers.
#pragma once

#include <cmath>

#include "kernels/cuda/grid.h"

namespace aotc::kernels::cuda {

class AttentionBlock {
 public:
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarp;

  /// Sharing out fewer keys than this would cost more than it gains.
  static constexpr int64_t kShortestSplit = 256;

  struct Tiling {
    int queries;
    int keys;
  };

  /// A matrix in shared memory, which holds the columns from `firstColumn` on. Its rows are filled
  /// with zeros up to `width`.
  struct Staged {
    Val memory;
    int64_t width;
    int64_t pitch;
    int64_t firstColumn = 0;
  };

  /// Which part of the work a block has. The emitter knows its batch and head.
  struct Place {
    Val firstQuery;
    /// Up to `splits` blocks have the same queries, and share out the keys. This is one of them.
    Val split;
    Val splits;
    /// Where those count themselves, and leave what they have found.
    Val counter;
    Val workspace;
  };

  /// How many f32s of the workspace a block has for each query: sums, a peak and a weight.
  static int64_t recordLength(const Kernel& kernel);

  AttentionBlock(Emitter& emitter, const Kernel& kernel, const lowering::AttentionKernel& attention,
                 const Tiling& tiling, const Place& place);

  Code& code() const { return code_; }
  /// False for a split that is left with no keys.
  Val hasWork() const { return place_.split < runs_; }

  /// Positions are i64s.
  const Val& firstQuery() const { return place_.firstQuery; }
  Val hasQuery(const Val& query) const { return query < queryCount_; }

  /// One that may be past the end, and the block's keys that it sees.
  struct Query {
    Val position;
    Val firstKey;
    Val endKey;
  };
  Query query(const Val& position) const;

  /// These start to fill shared memory, which `await` completes for the whole block.
  void stageQueries(const Staged& into);
  void stageKeys(const Staged& into, const Val& first);
  void stageValues(const Staged& into, const Val& first);
  void await();

  /// The keys that the block has to see.
  const Val& firstKey() const { return firstKey_; }
  const Val& endKey() const { return endKey_; }

  // `first` is where a tile starts, and `key` an i32 within it.

  /// The product, scaled and capped, in the units that `share` takes.
  Val score(const Val& product);
  bool hasBias() const;
  bool hasBiasByQuery() const;
  /// A vector for one or two neighbouring keys. The first of two is even.
  Val bias(const Query& query, const Val& first, const Val& key, int count);

  /// Those keys of a tile that a query sees.
  struct Seen {
    Val isPartOf(int keys) const { return begin ? (0 < *begin) | (end < keys) : end < keys; }
    /// Minus infinity for any other key.
    Val masked(const Val& score, const Val& key) const;

    std::optional<Val> begin;
    Val end;
  };
  Seen seenBy(const Query& query, const Val& first) const;

  /// The weight of a score, beside one of 1 for the peak.
  Val share(const Val& score, const Val& peak) const;

  /// Calls `body` with a function that stores the sums of one or two neighbouring columns, unless
  /// they or the query are past the end. The first of two is even.
  using Store = std::function<void(const Val& column, const std::vector<Val>& sums)>;
  void finish(const Val& query, const Val& peak, const Val& weight,
              const std::function<void(const Store&)>& body);

  /// Comes after each query's `finish`. Of the blocks that share the keys, the last adds them up.
  void combineRuns();

 private:
  using Columns = std::function<void(const Store&)>;

  void stage(const Expr& element, size_t rowAxis, size_t depthAxis, const Val& first, int rows,
             const Staged& into);
  Val visibleTo(const Val& query) const;
  Val hiddenFrom(const Val& query) const;
  /// As an i32, if every position along that axis fits.
  Val narrowed(const Val& position, size_t axis) const;
  Val recordOf(const Val& split, const Val& query) const;
  void storeResult(const Val& query, const Val& peak, const Val& weight, const Columns& body);
  void combineQuery(const Val& query);

  Emitter& emitter_;
  Code& code_;
  const Kernel& kernel_;
  const lowering::AttentionKernel& attention_;
  Tiling tiling_;
  Place place_;
  Index variables_;
  /// Where nothing follows a positive scale, that is left for the exponential.
  std::optional<double> lateScale_;
  Val queryCount_;
  /// How many blocks have a share of the keys.
  Val runs_;
  Val firstKey_;
  Val endKey_;
};

/// Deals the work out among blocks, each of which does `body`.
Grid planAttention(const Kernel& kernel, const lowering::AttentionKernel& attention,
                   const AttentionBlock::Tiling& tiling, std::function<void(AttentionBlock&)> body);

inline int64_t roundUp(int64_t x, int64_t step) { return (x + step - 1) / step * step; }

/// On tensor cores, for half precision.
Grid planHalfAttention(const Kernel& kernel, const lowering::AttentionKernel& attention);
Grid planFloatAttention(const Kernel& kernel, const lowering::AttentionKernel& attention);

}  // namespace aotc::kernels::cuda
