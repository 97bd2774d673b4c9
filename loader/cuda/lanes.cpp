#include "loader/cuda/lanes.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace aotc::loader::cuda {
namespace {

constexpr uint64_t kCallsBetweenTrims = 4096;
constexpr size_t kMostWarmLanes = 64;

}  // namespace

Lanes::Lease::~Lease() {
  const Totals totals{lane().scratch.bytes(), lane().graphs.size()};
  const std::scoped_lock lock(owner_.mutex_);
  slot_.totals = totals;
  slot_.isLeased = false;
}

void Lanes::Lease::enqueued(void* stream, std::shared_ptr<Completion> completion) {
  const std::scoped_lock lock(owner_.mutex_);
  slot_.stream = stream;
  slot_.pending.push_back(std::move(completion));
}

Lanes::Lease Lanes::take(void* stream, const std::optional<Capture>& capture, bool warms) {
  // Both may free memory, which is best not done in the midst of a capture.
  if (!capture) {
    poll();
    trimIfDue();
  }
  const std::scoped_lock lock(mutex_);
  Slot* slot = choose(stream, capture, warms);
  if (slot == nullptr) slot = slots_.emplace_back(std::make_unique<Slot>(Slot{make_()})).get();
  slot->isLeased = true;
  slot->leasedAt = ++leases_;
  if (warms && !capture) slot->warmedOn = stream;
  const bool isIdle = slot->pending.empty() || (capture && slot->pending.back()->isDone());
  return {*this, *slot, isIdle ? nullptr : slot->pending.back()};
}

Lanes::Slot* Lanes::choose(void* stream, const std::optional<Capture>& capture, bool warms) const {
  const bool wantsOwn = warms && !capture && slots_.size() < kMostWarmLanes;
  Slot* best = nullptr;
  std::tuple<bool, bool, uint64_t> bestRank;
  for (const std::unique_ptr<Slot>& slot : slots_) {
    if (slot->isLeased || (wantsOwn && slot->warmedOn && slot->warmedOn != stream)) continue;
    const bool follows = capture ? slot->lane->captured.id == capture->id : slot->stream == stream;
    if (!capture && !slot->pending.empty() && (!follows || stream == nullptr)) continue;
    const std::tuple rank(!capture && slot->warmedOn == stream, follows, slot->leasedAt);
    if (best != nullptr && rank < bestRank) continue;
    best = slot.get();
    bestRank = rank;
  }
  return best;
}

void Lanes::poll() {
  std::vector<std::shared_ptr<Completion>> done;
  {
    const std::scoped_lock lock(mutex_);
    for (const std::unique_ptr<Slot>& slot : slots_) {
      for (auto& calls = slot->pending; !calls.empty() && calls.front()->isDone();) {
        done.push_back(calls.front());
        calls.pop_front();
      }
    }
  }
  for (const std::shared_ptr<Completion>& call : done) call->settle();
}

void Lanes::drain() {
  std::vector<std::shared_ptr<Completion>> pending;
  {
    const std::scoped_lock lock(mutex_);
    for (const std::unique_ptr<Slot>& slot : slots_) {
      pending.insert(pending.end(), slot->pending.begin(), slot->pending.end());
    }
  }
  for (const std::shared_ptr<Completion>& call : pending) call->settle();
  poll();
  trim([](const Slot&) { return true; });
}

void Lanes::trimIfDue() {
  {
    // Freeing memory waits for the device too, so it is put off while a call is in flight.
    const std::scoped_lock lock(mutex_);
    const auto isBusy = [](const auto& slot) { return slot->isLeased || !slot->pending.empty(); };
    if (leases_ - trimmedAt_ < kCallsBetweenTrims || std::ranges::any_of(slots_, isBusy)) return;
    trimmedAt_ = leases_;
  }
  trim([this](const Slot& slot) {
    return !slot.warmedOn && leases_ - slot.leasedAt >= kCallsBetweenTrims;
  });
}

void Lanes::trim(const std::function<bool(const Slot&)>& isUnused) {
  std::vector<ScratchPool> freed;
  const std::scoped_lock lock(mutex_);
  for (const std::unique_ptr<Slot>& slot : slots_) {
    if (slot->isLeased || !slot->pending.empty() || !isUnused(*slot)) continue;
    slot->lane->graphs.clear();
    freed.push_back(std::exchange(slot->lane->scratch, {}));
    slot->warmedOn.reset();
    slot->totals = {};
  }
}

Lanes::Totals Lanes::totals() const {
  Totals all;
  const std::scoped_lock lock(mutex_);
  for (const std::unique_ptr<Slot>& slot : slots_) {
    all.scratchBytes += slot->totals.scratchBytes;
    all.graphs += slot->totals.graphs;
  }
  return all;
}

}  // namespace aotc::loader::cuda
