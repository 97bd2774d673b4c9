// Attention in f32, which tensor cores would round. Each warp has a few queries. Its lanes take a
// key each to make the scores, and then some columns each to sum the values.
#include <algorithm>

#include "kernels/cuda/attention.h"

namespace aotc::kernels::cuda {
namespace {

using Axes = lowering::AttentionKernel;

constexpr int kVector = 4;
/// Deeper heads pass through shared memory a slice at a time.
constexpr int64_t kDeepestWhole = 256;
constexpr int64_t kSlice = 96;

class FloatAttention {
 public:
  FloatAttention(AttentionBlock& block, const Kernel& kernel, const AttentionBlock::Tiling& tiling)
      : code_(block.code()),
        block_(block),
        rows_(tiling.queries / AttentionBlock::kWarps),
        lane_(threadIndex(code_) % kWarp),
        warpRow_(threadIndex(code_) / kWarp * rows_) {
    // A pitch of an odd number of vectors puts the keys in different banks.
    const int64_t depth = roundUp(kernel.extents[Axes::kDepth].hint(), 2 * kVector);
    const int64_t valueDepth = roundUp(kernel.extents[Axes::kValueDepth].hint(), kWarp);
    queries_ = {code_.sharedArray(DType::F32, tiling.queries * depth), depth, depth};
    const int64_t deepest = std::max(depth, valueDepth);
    const int64_t slice = deepest > kDeepestWhole ? kSlice : deepest;
    // The values take the place of the keys.
    const Val memory = code_.sharedArray(DType::F32, kWarp * (slice + kVector));
    for (int64_t first = 0; first < depth; first += slice) {
      const int64_t width = std::min(slice, depth - first);
      keys_.push_back({memory, width, width + kVector, first});
    }
    for (int64_t first = 0; first < valueDepth; first += slice) {
      const int64_t width = std::min(slice, valueDepth - first);
      values_.push_back({memory, width, width, first});
    }
    shares_ = code_.sharedArray(DType::F32, tiling.queries * kWarp) + warpRow_ * kWarp;
    sums_.resize(rows_);
    for (int r = 0; r < rows_; ++r) {
      own_.push_back(block_.query(query(r)));
      peaks_.emplace_back(code_.real(-HUGE_VAL));
      weights_.emplace_back(code_.real(0));
      for (int64_t d = 0; d < valueDepth; d += kWarp) sums_[r].emplace_back(code_.real(0));
    }
  }

  void emit() {
    block_.stageQueries(queries_);
    block_.await();
    const Val isBusy = block_.hasQuery(query(0));
    code_.loop(block_.firstKey(), block_.endKey(), kWarp, [&](const Val& first) {
      std::vector<Var> products;
      for (int r = 0; r < rows_; ++r) products.emplace_back(code_.real(0));
      for (const AttentionBlock::Staged& keys : keys_) {
        block_.stageKeys(keys, first);
        block_.await();
        code_.when(isBusy, [&] {
          multiply(keys, products);
          if (&keys == &keys_.back()) weigh(products, first);
        });
        barrier(code_);
      }
      for (const AttentionBlock::Staged& values : values_) {
        block_.stageValues(values, first);
        block_.await();
        code_.when(isBusy, [&] { sumValues(values); });
        barrier(code_);
      }
    });
    for (int r = 0; r < rows_; ++r) finish(r);
  }

 private:
  Val query(int r) const { return block_.firstQuery() + code_.cast(warpRow_ + r, DType::I64); }
  Val vectorAt(const Val& pointer) const { return code_.load(pointer.alignedTo(16), kVector); }
  Val lane(const Val& vector, int i) const { return code_.lane(vector, code_.integer(i)); }

  void multiply(const AttentionBlock::Staged& keys, std::vector<Var>& products) {
    const Val queries = queries_.memory + keys.firstColumn;
    code_.loop(code_.integer(0, DType::I32), keys.width, kVector, [&](const Val& d) {
      const Val right = vectorAt(keys.memory + (lane_ * keys.pitch + d));
      for (int r = 0; r < rows_; ++r) {
        const Val left = vectorAt(queries + ((warpRow_ + r) * queries_.pitch + d));
        for (int i = 0; i < kVector; ++i)
          products[r].set(products[r].get() + lane(left, i) * lane(right, i));
      }
    });
  }

  void weigh(const std::vector<Var>& products, const Val& first) {
    for (int r = 0; r < rows_; ++r) {
      Val score = block_.score(products[r].get());
      if (block_.hasBias()) score = score + block_.bias(own_[r], first, lane_, 1);
      score = block_.seenBy(own_[r], first).masked(score, lane_);
      const Val peak = acrossWarp(quickMax(peaks_[r].get(), score), quickMax);
      const Val fading = block_.share(peaks_[r].get(), peak);
      const Val share = block_.share(score, peak);
      peaks_[r].set(peak);
      weights_[r].set(weights_[r].get() * fading + share);
      for (Var& sum : sums_[r]) sum.set(sum.get() * fading);
      code_.store(shares_ + (lane_ + r * kWarp), share);
    }
  }

  void sumValues(const AttentionBlock::Staged& values) {
    code_.loop(code_.integer(0, DType::I32), kWarp, kVector, [&](const Val& key) {
      std::vector<Val> shares;
      for (int r = 0; r < rows_; ++r) shares.push_back(vectorAt(shares_ + (key + r * kWarp)));
      for (int i = 0; i < kVector; ++i) {
        for (int64_t c = 0; c < values.width; c += kWarp) {
          const Val value = code_.load(values.memory + ((key + i) * values.pitch + lane_ + c));
          for (int r = 0; r < rows_; ++r) {
            Var& sum = sums_[r][(values.firstColumn + c) / kWarp];
            sum.set(sum.get() + lane(shares[r], i) * value);
          }
        }
      }
    });
  }

  void finish(int r) {
    const Val weight = acrossWarp(weights_[r].get(), std::plus());
    block_.finish(query(r), peaks_[r].get(), weight, [&](const AttentionBlock::Store& store) {
      for (int c = 0; c < std::ssize(sums_[r]); ++c) store(lane_ + c * kWarp, {sums_[r][c].get()});
    });
  }

  Code& code_;
  AttentionBlock& block_;
  /// How many queries a warp has.
  int rows_;
  Val lane_;
  Val warpRow_;
  AttentionBlock::Staged queries_;
  std::vector<AttentionBlock::Staged> keys_;
  std::vector<AttentionBlock::Staged> values_;
  /// The warp's own, for each query and key.
  Val shares_;
  // For each query. A weight covers only the lane's own keys.
  std::vector<AttentionBlock::Query> own_;
  std::vector<Var> peaks_;
  std::vector<Var> weights_;
  std::vector<std::vector<Var>> sums_;
};

}  // namespace

Grid planFloatAttention(const Kernel& kernel, const lowering::AttentionKernel& attention) {
  // As many queries as the 48 KiB of static shared memory have room for, if there are so many.
  const int64_t deepest =
      std::max(kernel.extents[Axes::kDepth].hint(), kernel.extents[Axes::kValueDepth].hint());
  const Sym perWarp = ceilDiv(kernel.extents[Axes::kQuery], AttentionBlock::kWarps);
  const AttentionBlock::Tiling tiling{
      AttentionBlock::kWarps * lanesFor(perWarp, deepest > 128 ? 2 : 8), kWarp};
  return planAttention(kernel, attention, tiling, [&kernel, tiling](AttentionBlock& block) {
    FloatAttention(block, kernel, tiling).emit();
  });
}

}  // namespace aotc::kernels::cuda
