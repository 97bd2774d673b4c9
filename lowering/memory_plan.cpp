// The arena is a row of slots, each as large as the largest buffer that it ever holds. That keeps
// offsets simple sums of symbolic sizes.
#include "lowering/memory_plan.h"

#include <algorithm>

#include "loader/abi.h"

namespace aotc::lowering {
namespace {

struct Slot {
  Sym bytes;
  int lastUse;
};

/// The free slot that grows least and then wastes least; of equals, the one likeliest to be cached.
std::optional<size_t> bestSlot(const std::vector<Slot>& slots, int64_t bytes, int step) {
  std::optional<size_t> best;
  std::tuple<int64_t, int64_t, int> bestCost;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].lastUse >= step) continue;
    const int64_t spare = slots[i].bytes.hint() - bytes;
    const std::tuple cost{std::max<int64_t>(-spare, 0), spare, -slots[i].lastUse};
    if (!best || cost < bestCost) best = i, bestCost = cost;
  }
  return best;
}

}  // namespace

void planMemory(Schedule& schedule) {
  const std::vector<Lifetime> lifetimes = lifetimesOf(schedule);
  std::vector<size_t> scratch;
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    if (schedule.buffers[i].kind == Buffer::Kind::Arena && lifetimes[i].first >= 0)
      scratch.push_back(i);
  }
  std::ranges::sort(scratch, {}, [&](size_t i) { return std::pair(lifetimes[i].first, i); });

  std::vector<Slot> slots;
  std::vector<size_t> chosen;
  for (const size_t i : scratch) {
    const Sym& bytes = schedule.buffers[i].bytes;
    chosen.push_back(bestSlot(slots, bytes.hint(), lifetimes[i].first).value_or(slots.size()));
    if (chosen.back() == slots.size()) slots.push_back({bytes, 0});
    slots[chosen.back()] = {max(slots[chosen.back()].bytes, bytes), lifetimes[i].last};
  }

  std::vector<Sym> offsets = {0};
  for (const Slot& slot : slots) {
    // Never empty, so that two slots never have the same offset. A size in a branch that is not
    // taken may even be negative.
    const Sym lines = floorDiv(max(slot.bytes, 0), AOTC_ABI_ALIGNMENT) + 1;
    offsets.push_back(offsets.back() + lines * AOTC_ABI_ALIGNMENT);
  }
  for (size_t n = 0; n < scratch.size(); ++n)
    schedule.buffers[scratch[n]].offset = offsets[chosen[n]];
  schedule.arenaBytes = offsets.back();
}

}  // namespace aotc::lowering
