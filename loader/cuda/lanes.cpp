#include "loader/cuda/lanes.h"

namespace aotc::loader::cuda {
namespace {

constexpr uint64_t kCallsBetweenTrims = 4096;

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

Lanes::Lease Lanes::take(void* stream, const std::optional<Capture>& capture) {
  // Both may free memory, which is best not done in the midst of a capture.
  if (!capture) {
    poll();
    if (++calls_ % kCallsBetweenTrims == 0) trim(kCallsBetweenTrims);
  }
  const std::scoped_lock lock(mutex_);
  Slot* slot = choose(stream, capture);
  if (slot == nullptr) slot = slots_.emplace_back(std::make_unique<Slot>(Slot{make_()})).get();
  slot->isLeased = true;
  slot->leasedAt = ++leases_;
  const bool isIdle = slot->pending.empty() || (capture && slot->pending.back()->isDone());
  return {*this, *slot, isIdle ? nullptr : slot->pending.back()};
}

Lanes::Slot* Lanes::choose(void* stream, const std::optional<Capture>& capture) const {
  Slot* best = nullptr;
  std::pair<bool, uint64_t> bestRank;
  for (const std::unique_ptr<Slot>& slot : slots_) {
    if (slot->isLeased) continue;
    const bool follows = capture ? slot->lane->captured.id == capture->id : slot->stream == stream;
    if (!capture && !slot->pending.empty() && (!follows || stream == nullptr)) continue;
    const std::pair rank(follows, slot->leasedAt);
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
  trim(0);
}

void Lanes::trim(uint64_t calls) {
  std::vector<std::unique_ptr<Slot>> unused;
  const std::scoped_lock lock(mutex_);
  unused.reserve(slots_.size());
  for (std::unique_ptr<Slot>& slot : slots_) {
    if (!slot->isLeased && slot->pending.empty() && leases_ - slot->leasedAt >= calls) {
      unused.push_back(std::move(slot));
    }
  }
  std::erase(slots_, nullptr);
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
