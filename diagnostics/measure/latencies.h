// A histogram of times. Keeping each would show in the memory that `bench` reports.
#pragma once

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstdint>
#include <vector>

namespace aotc::diagnostics {

/// The functions that give a time need at least one to have been added.
class Latencies {
 public:
  using Time = std::chrono::nanoseconds;

  void add(Time time) {
    const auto ticks = static_cast<uint64_t>(time.count());
    const int shift = std::max(static_cast<int>(std::bit_width(ticks)) - kBits, 0);
    ++counts_[shift * kBucketsPerDoubling + (ticks >> shift)];
    ++count_;
    total_ += time;
    min_ = std::min(min_, time);
    max_ = std::max(max_, time);
  }

  void add(const Latencies& other) {
    for (size_t i = 0; i < counts_.size(); ++i) counts_[i] += other.counts_[i];
    count_ += other.count_;
    total_ += other.total_;
    min_ = std::min(min_, other.min_);
    max_ = std::max(max_, other.max_);
  }

  int64_t count() const { return count_; }
  Time mean() const { return total_ / count_; }
  Time min() const { return min_; }
  Time max() const { return max_; }

  /// The least time that this many in a hundred do not exceed, within 0.4%.
  Time percentile(int percent) const {
    size_t bucket = 0;
    for (int64_t seen = counts_[0]; seen * 100 < count_ * percent;) seen += counts_[++bucket];
    const size_t shift = std::max<size_t>(bucket / kBucketsPerDoubling, 1) - 1;
    const uint64_t start = (bucket - shift * kBucketsPerDoubling) << shift;
    return std::clamp(Time(start + (uint64_t{1} << shift) / 2), min_, max_);
  }

 private:
  /// A bucket holds the times that agree in this many leading bits.
  static constexpr int kBits = 8;
  static constexpr size_t kBucketsPerDoubling = size_t{1} << (kBits - 1);

  std::vector<int64_t> counts_ = std::vector<int64_t>((66 - kBits) * kBucketsPerDoubling);
  int64_t count_ = 0;
  Time total_{};
  Time min_ = Time::max();
  Time max_{};
};

}  // namespace aotc::diagnostics
