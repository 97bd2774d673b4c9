// The arena is a row of slots, each as large as the largest buffer that it ever holds. That keeps
// offsets simple sums of symbolic sizes.
#include "lowering/schedule/memory_plan.h"

#include <algorithm>
#include <climits>
#include <set>

#include "loader/format/abi.h"

namespace aotc::lowering {
namespace {

class Slots {
 public:
  /// Lifetimes come in the order in which they start.
  size_t take(const Sym& bytes, const Lifetime& lifetime) {
    for (; !busy_.empty() && busy_.begin()->first < lifetime.first; busy_.erase(busy_.begin())) {
      const auto [lastUse, slot] = *busy_.begin();
      free_.emplace(sizes_[slot].hint(), -lastUse, slot);
    }
    size_t slot = sizes_.size();
    if (free_.empty()) {
      sizes_.push_back(bytes);
    } else {
      // The one that grows least and then wastes least; of equals, the likeliest to be cached.
      const int64_t wanted = std::min(bytes.hint(), std::get<0>(*free_.rbegin()));
      slot = std::get<2>(free_.extract(free_.lower_bound({wanted, INT_MIN, 0})).value());
      sizes_[slot] = max(sizes_[slot], bytes);
    }
    busy_.emplace(lifetime.last, slot);
    return slot;
  }

  const std::vector<Sym>& sizes() const { return sizes_; }

 private:
  std::vector<Sym> sizes_;
  /// Each slot after its last use.
  std::set<std::pair<int, size_t>> busy_;
  /// Each slot after its size in the example and its last use, negated.
  std::set<std::tuple<int64_t, int, size_t>> free_;
};

}  // namespace

void allocateEachBuffer(Schedule& schedule) {
  constexpr int64_t kNotWorthACall = int64_t{16} << 10;
  for (Buffer& buffer : schedule.buffers) {
    if (buffer.kind == Buffer::Kind::Arena && buffer.bytes.bounds().max > kNotWorthACall) {
      buffer.kind = Buffer::Kind::Dynamic;
    }
  }
}

void planMemory(Schedule& schedule) {
  const std::vector<Lifetime> lifetimes = lifetimesOf(schedule);
  std::vector<size_t> scratch;
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    if (schedule.buffers[i].kind == Buffer::Kind::Arena && lifetimes[i].first >= 0)
      scratch.push_back(i);
  }
  std::ranges::sort(scratch, {}, [&](size_t i) { return std::pair(lifetimes[i].first, i); });

  Slots slots;
  std::vector<size_t> chosen;
  chosen.reserve(scratch.size());
  for (const size_t i : scratch)
    chosen.push_back(slots.take(schedule.buffers[i].bytes, lifetimes[i]));

  std::vector<Sym> offsets = {0};
  for (const Sym& bytes : slots.sizes()) {
    // Never empty, so that two slots never have the same offset. A size in a loop that does not
    // run may even be negative.
    const Sym lines = floorDiv(max(bytes, 0), AOTC_ABI_ALIGNMENT) + 1;
    offsets.push_back(offsets.back() + lines * AOTC_ABI_ALIGNMENT);
  }
  for (size_t n = 0; n < scratch.size(); ++n)
    schedule.buffers[scratch[n]].offset = offsets[chosen[n]];
  schedule.arenaBytes = offsets.back();
}

}  // namespace aotc::lowering
