// Attention on tensor cores. Each warp holds 16 queries as fragments. The sums of their scores are
// laid out just as the next product wants its left operand, so they never move between lanes. The
// values arrive while the scores are made, and the next keys while the values are summed.
#include <algorithm>

#include "kernels/cuda/attention.h"

namespace aotc::kernels::cuda {
namespace {

using Axes = lowering::AttentionKernel;

constexpr int kSide = 16;
/// This much more in a row puts the rows of a fragment in different banks.
constexpr int kSkew = 8;

class HalfAttention {
 public:
  HalfAttention(AttentionBlock& block, const Kernel& kernel, DType dtype,
                const AttentionBlock::Tiling& tiling)
      : code_(block.code()), block_(block), dtype_(dtype), tile_(tiling.keys) {
    const int64_t depth = roundUp(kernel.extents[Axes::kDepth].hint(), kSide);
    const int64_t valueDepth = roundUp(kernel.extents[Axes::kValueDepth].hint(), kSide);
    // The queries pass through the same memory, before anything else.
    const Val memory = code_.sharedArray(
        dtype_,
        std::max(tiling.queries * (depth + kSkew), tile_ * (depth + valueDepth + 2 * kSkew)));
    keys_ = {memory, depth, depth + kSkew};
    values_ = {memory + tile_ * keys_.pitch, valueDepth, valueDepth + kSkew};
    const Val lane = threadIndex(code_) % kWarp;
    warpRow_ = threadIndex(code_) / kWarp * kSide;
    column_ = lane % 4 * 2;
    if (block.hasBias() && !block.hasBiasByQuery()) biases_ = code_.sharedArray(DType::F32, tile_);
    for (int half = 0; half < 2; ++half) {
      queries_.push_back(block_.query(block_.firstQuery() +
                                      code_.cast(warpRow_ + lane / 4 + half * 8, DType::I64)));
      peaks_.emplace_back(code_.real(-HUGE_VAL));
      weights_.emplace_back(code_.real(0));
    }
    for (int64_t d = 0; d < valueDepth; d += 8) sums_.emplace_back(code_);
    for (int key = 0; key < tile_ / 4; ++key) shares_.emplace_back(code_.integer(0, DType::U32));
  }

  void emit() {
    block_.stageQueries(keys_);
    block_.await();
    for (int64_t d = 0; d < keys_.width; d += kSide) {
      query_.push_back(loadFragment(keys_.memory + warpRow_ * keys_.pitch + d, keys_.pitch));
    }
    barrier(code_);
    const Val isBusy = block_.hasQuery(block_.firstQuery() + code_.cast(warpRow_, DType::I64));
    const auto fetchKeys = [&](const Val& first) {
      code_.when(first < block_.endKey(), [&] {
        block_.stageKeys(keys_, first);
        if (!biases_) return;
        const Val key = threadIndex(code_);
        code_.when(key < tile_,
                   [&] { code_.store(*biases_ + key, block_.bias(queries_[0], first, key, 1)); });
      });
    };
    fetchKeys(block_.firstKey());
    code_.loop(block_.firstKey(), block_.endKey(), tile_, [&](const Val& first) {
      block_.await();
      block_.stageValues(values_, first);
      code_.when(isBusy, [&] { weigh(scores(first)); });
      block_.await();
      fetchKeys(first + tile_);
      code_.when(isBusy, [&] { sumValues(); });
    });
    for (size_t half = 0; half < 2; ++half) finish(half);
  }

 private:
  /// For each eight keys.
  std::vector<Sums> scores(const Val& first) {
    const Val zero = code_.real(0);
    std::vector<Sums> all(tile_ / 8, {zero, zero, zero, zero});
    for (size_t d = 0; d < query_.size(); ++d) {
      for (int n = 0; n < tile_ / 8; n += 2) {
        const Fragment b = loadFragment(
            keys_.memory + (n * 8 * keys_.pitch + static_cast<int64_t>(d) * kSide), keys_.pitch);
        all[n] = multiplyAdd(query_[d], b[0], b[2], all[n], dtype_);
        all[n + 1] = multiplyAdd(query_[d], b[1], b[3], all[n + 1], dtype_);
      }
    }
    for (int n = 0; n < tile_ / 8; ++n) {
      for (int half = 0; half < 2; ++half) {
        const std::optional<Val> bias = biasOf(queries_[half], first, column_ + n * 8);
        for (int i = 0; i < 2; ++i) {
          Val& score = all[n][2 * half + i];
          score = block_.score(score);
          if (bias) score = score + code_.lane(*bias, code_.integer(i));
        }
      }
    }
    return masked(all, first);
  }

  /// For two neighbouring keys.
  std::optional<Val> biasOf(const AttentionBlock::Query& query, const Val& first, const Val& key) {
    if (biases_) return code_.load((*biases_ + key).alignedTo(8), 2);
    return block_.hasBias() ? std::optional(block_.bias(query, first, key, 2)) : std::nullopt;
  }

  /// Most tiles are seen whole, and skip this.
  std::vector<Sums> masked(std::vector<Sums> all, const Val& first) {
    const std::array seen = {block_.seenBy(queries_[0], first), block_.seenBy(queries_[1], first)};
    std::vector<SumsVar> scores;
    for (const Sums& part : all) scores.emplace_back(code_).set(part);
    code_.when(seen[0].isPartOf(tile_) | seen[1].isPartOf(tile_), [&] {
      for (int n = 0; n < tile_ / 8; ++n) {
        for (int i = 0; i < 4; ++i)
          all[n][i] = seen.at(i / 2).masked(all[n][i], column_ + (n * 8 + i % 2));
        scores[n].set(all[n]);
      }
    });
    std::ranges::transform(scores, all.begin(), &SumsVar::get);
    return all;
  }

  /// Turns the scores into shares, and scales down the sums so far by as much as the peak has
  /// risen.
  void weigh(const std::vector<Sums>& scores) {
    std::array<Val, 2> fading;
    for (size_t half = 0; half < 2; ++half) {
      Val peak = peaks_[half].get();
      for (const Sums& part : scores)
        peak = quickMax(peak, quickMax(part[2 * half], part[2 * half + 1]));
      // Four neighbouring lanes have a query between them.
      for (const int bit : {1, 2}) peak = quickMax(peak, exchange(peak, bit));
      fading[half] = block_.share(peaks_[half].get(), peak);
      peaks_[half].set(peak);
      Val weight = weights_[half].get() * fading[half];
      for (size_t n = 0; n < scores.size(); ++n) {
        const Val first = block_.share(scores[n][2 * half], peak);
        const Val second = block_.share(scores[n][2 * half + 1], peak);
        weight = weight + first + second;
        shares_[2 * n + half].set(packHalves(first, second, dtype_));
      }
      weights_[half].set(weight);
    }
    for (SumsVar& part : sums_) {
      const Sums old = part.get();
      part.set({old[0] * fading[0], old[1] * fading[0], old[2] * fading[1], old[3] * fading[1]});
    }
  }

  void sumValues() {
    for (int k = 0; k < tile_ / kSide; ++k) {
      Fragment a;
      for (int i = 0; i < 4; ++i) a[i] = shares_[4 * k + i].get();
      for (int n = 0; n < std::ssize(sums_); n += 2) {
        const Fragment b =
            loadFragment(values_.memory + (k * kSide * values_.pitch + n * 8), values_.pitch, true);
        sums_[n].set(multiplyAdd(a, b[0], b[1], sums_[n].get(), dtype_));
        sums_[n + 1].set(multiplyAdd(a, b[2], b[3], sums_[n + 1].get(), dtype_));
      }
    }
  }

  void finish(size_t half) {
    Val weight = weights_[half].get();
    for (const int bit : {1, 2}) weight = weight + exchange(weight, bit);
    block_.finish(queries_[half].position, peaks_[half].get(), weight,
                  [&](const AttentionBlock::Store& store) {
                    for (int n = 0; n < std::ssize(sums_); ++n) {
                      const Sums part = sums_[n].get();
                      store(column_ + n * 8, {part[2 * half], part[2 * half + 1]});
                    }
                  });
  }

  Code& code_;
  AttentionBlock& block_;
  DType dtype_;
  int tile_;
  AttentionBlock::Staged keys_;
  AttentionBlock::Staged values_;
  /// Of the tile's keys, if all queries have the same.
  std::optional<Val> biases_;
  Val warpRow_;
  /// The first of the lane's two columns in each block.
  Val column_;
  std::vector<Fragment> query_;
  // For each of the lane's two queries.
  std::vector<AttentionBlock::Query> queries_;
  std::vector<Var> peaks_;
  std::vector<Var> weights_;
  /// The fragments of one tile's shares.
  std::vector<Var> shares_;
  /// For each eight columns of the result.
  std::vector<SumsVar> sums_;
};

}  // namespace

Grid planHalfAttention(const Kernel& kernel, const lowering::AttentionKernel& attention) {
  const int64_t deepest =
      std::max(kernel.extents[Axes::kDepth].hint(), kernel.extents[Axes::kValueDepth].hint());
  const AttentionBlock::Tiling tiling{AttentionBlock::kWarps * kSide, deepest > 128 ? 32 : 64};
  return planAttention(kernel, attention, tiling, [&, tiling](AttentionBlock& block) {
    HalfAttention(block, kernel, attention.query.dtype(), tiling).emit();
  });
}

}  // namespace aotc::kernels::cuda
