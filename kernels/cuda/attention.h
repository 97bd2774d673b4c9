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

  static Shape blocks(const Kernel& kernel, const lowering::AttentionKernel& attention,
                      const Tiling& tiling);

  /// A block that has no query leaves at once.
  AttentionBlock(Emitter& emitter, const Kernel& kernel, const lowering::AttentionKernel& attention,
                 const Tiling& tiling);

  /// Positions are i64s.
  const Val& firstQuery() const { return firstQuery_; }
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

  /// The product, scaled, capped and biased; or minus infinity if the query may not see the key.
  Val score(const Val& product, const Query& query, const Val& key);

  /// Calls `body` with a function that stores the sums of one or two neighbouring columns, unless
  /// they or the query are past the end. The first of two is even.
  using Store = std::function<void(const Val& column, const std::vector<Val>& sums)>;
  void finish(const Val& query, const Val& peak, const Val& weight,
              const std::function<void(const Store&)>& body);

 private:
  void stage(const Expr& element, size_t rowAxis, size_t depthAxis, const Val& first, int rows,
             const Staged& into);
  Val visibleTo(const Val& query) const;
  Val hiddenFrom(const Val& query) const;

  Emitter& emitter_;
  Code& code_;
  const lowering::AttentionKernel& attention_;
  Tiling tiling_;
  Index variables_;
  Val split_;
  Val firstQuery_;
  Val queryCount_;
  Val firstKey_;
  Val endKey_;
};

/// What is subtracted from the scores, given their peak so far.
inline Val shiftFor(const Val& peak) {
  return select(eq(peak, peak.code->real(-HUGE_VAL)), 0, peak);
}

inline int64_t roundUp(int64_t x, int64_t step) { return (x + step - 1) / step * step; }

/// On tensor cores, for half precision.
Grid planHalfAttention(const Kernel& kernel, const lowering::AttentionKernel& attention);
Grid planFloatAttention(const Kernel& kernel, const lowering::AttentionKernel& attention);

}  // namespace aotc::kernels::cuda
