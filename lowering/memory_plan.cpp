// The arena is a row of slots, each as large as the largest buffer that it ever holds. That keeps
// offsets simple sums of symbolic sizes.
#include "lowering/memory_plan.h"

#include <algorithm>
#include <map>
#include <set>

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
    // Never empty, so that two slots never have the same offset.
    const Sym lines = floorDiv(slot.bytes, AOTC_ABI_ALIGNMENT) + 1;
    offsets.push_back(offsets.back() + lines * AOTC_ABI_ALIGNMENT);
  }
  for (size_t n = 0; n < scratch.size(); ++n)
    schedule.buffers[scratch[n]].offset = offsets[chosen[n]];
  schedule.arenaBytes = offsets.back();
}

void verifyMemory(const Schedule& schedule) {
  // Buffers at one offset of the arena are the same memory.
  const auto memoryOf = [&](int index) {
    const Buffer& buffer = schedule.buffers.at(index);
    const bool inArena = buffer.kind == Buffer::Kind::Arena;
    return std::pair(inArena ? -1 : index, inArena ? buffer.offset.hash() : ir::Hash{});
  };
  std::map<std::pair<int, ir::Hash>, Value> contents;
  for (int i = 0; i < std::ssize(schedule.buffers); ++i)
    contents[memoryOf(i)] = schedule.buffers[i].initial;
  std::set<int> updated;
  for (const Held& result : schedule.results) updated.insert(result.buffer);

  size_t at = 0;
  const auto expect = [&](const Held& held) {
    const Value found = contents[memoryOf(held.buffer)];
    if (found == held.tensor) return;
    throw InternalError("step {} expects %{} in b{}, which holds %{}", at, held.tensor.id,
                        held.buffer, found.id);
  };
  for (; at < schedule.steps.size(); ++at) {
    const auto& action = schedule.steps[at].action;
    if (const auto* read = std::get_if<ReadScalar>(&action)) expect(read->source);
    const auto* launch = std::get_if<Launch>(&action);
    if (launch == nullptr) continue;
    std::ranges::for_each(launch->reads, expect);
    const int written = launch->operands.at(0);
    if (schedule.buffers[written].initial != Value{} && !updated.contains(written)) {
      throw InternalError("step {} writes to b{}, which is read-only", at, written);
    }
    for (size_t i = 1; i < launch->operands.size(); ++i) {
      if (memoryOf(launch->operands[i]) != memoryOf(written)) continue;
      throw InternalError("step {} writes over its operand b{}", at, launch->operands[i]);
    }
    contents[memoryOf(written)] = launch->result;
  }
  std::ranges::for_each(schedule.results, expect);
}

}  // namespace aotc::lowering
