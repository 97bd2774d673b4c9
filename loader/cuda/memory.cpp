#include "loader/cuda/memory.h"

#include <algorithm>
#include <bit>

#include "loader/names.h"

namespace aotc::loader::cuda {
namespace {

/// Leaves up to an eighth to spare, so that slowly growing sizes share blocks.
size_t sizeClassOf(size_t size) {
  if (size > PTRDIFF_MAX) return size;
  return roundUp(std::max<size_t>(size, 1), std::max(std::bit_floor(size) / 8, kDeviceAlignment));
}

}  // namespace

DeviceBlock allocate(const Device& device, size_t size) {
  void* data = nullptr;
  int result = kErrorOutOfMemory;
  if (size <= PTRDIFF_MAX) result = device.cuMemAlloc(&data, std::max<size_t>(size, 1));
  if (result != kSuccess) device.fail(result, concat("allocate ", size, " bytes"));
  return {device.own(data, device.cuMemFree), size};
}

void* ScratchPool::take(size_t size, const Source& source) {
  Entry& entry = choose(size, source);
  entry.isTaken = entry.isUsedByThisCall = true;
  if (isPinning_ && entry.pinnedAt == 0) entry.pinnedAt = ++pins_;
  if (size >= entry.block.size / 4) entry.idleCalls = 0;
  return entry.block.data();
}

ScratchPool::Entry& ScratchPool::choose(size_t size, const Source& source) {
  // The earliest pinned block that fits is the same whatever is added later.
  const auto rank = [](const Entry& entry) {
    return std::pair(entry.pinnedAt == 0 ? UINT64_MAX : entry.pinnedAt, entry.block.size);
  };
  Entry* best = nullptr;
  Entry* outgrown = nullptr;
  for (Entry& entry : entries_) {
    if (entry.isTaken || entry.isRetired) continue;
    if (entry.block.size >= size) {
      if (best == nullptr || rank(entry) < rank(*best)) best = &entry;
    } else if (entry.pinnedAt == 0 &&
               (outgrown == nullptr || entry.block.size > outgrown->block.size)) {
      outgrown = &entry;
    }
  }
  if (best != nullptr) return *best;
  if (outgrown != nullptr) outgrown->isRetired = true;
  DeviceBlock block = source(sizeClassOf(size));
  ++version_;
  return entries_.emplace_back(Entry{std::move(block)});
}

void ScratchPool::unpin() {
  for (Entry& entry : entries_) entry.pinnedAt = 0;
}

void ScratchPool::giveBack(const void* data) {
  for (Entry& entry : entries_) {
    if (entry.block.data() == data) entry.isTaken = false;
  }
}

void ScratchPool::endCall() {
  constexpr size_t kNegligible = size_t{1} << 20;
  constexpr int kPatience = 4096;
  for (Entry& entry : entries_) {
    entry.isTaken = entry.isUsedByThisCall = false;
    if (entry.isRetired || entry.pinnedAt != 0 || entry.block.size <= kNegligible) continue;
    entry.isRetired = ++entry.idleCalls > kPatience;
  }
  isPinning_ = false;
}

std::vector<DeviceBlock> ScratchPool::takeRetired() {
  std::vector<DeviceBlock> retired;
  for (const Entry& entry : entries_) {
    if (entry.isRetired) retired.push_back(entry.block);
  }
  std::erase_if(entries_, [](const Entry& entry) { return entry.isRetired; });
  return retired;
}

void ScratchPool::shrink() {
  std::erase_if(entries_, [](const Entry& entry) { return !entry.isUsedByThisCall; });
}

size_t ScratchPool::bytes() const {
  size_t total = 0;
  for (const Entry& entry : entries_) total += entry.block.size;
  return total;
}

std::shared_ptr<OutputCache::Output> OutputCache::take(size_t size, uint64_t stream,
                                                       const Source& source) {
  size = sizeClassOf(size);
  const auto giveBack = [cache = shared_from_this()](Output* output) {
    cache->giveBack(std::move(*std::unique_ptr<Output>(output)));
  };
  std::shared_ptr<Output> output(new Output{.stream = stream}, giveBack);
  {
    const std::scoped_lock lock(mutex_);
    // The smallest that fits, and of those the newest, so that addresses recur.
    auto best = idle_.end();
    for (auto idle = idle_.begin(); idle != idle_.end(); ++idle) {
      const size_t has = idle->block.size;
      if (idle->stream != stream || has < size || has / 2 > size) continue;
      if (best == idle_.end() || has <= best->block.size) best = idle;
    }
    if (best != idle_.end()) {
      *output = std::move(*best);
      idle_.erase(best);
      idleBytes_ -= output->block.size;
      return output;
    }
  }
  output->block = source(size);
  return output;
}

void OutputCache::giveBack(Output output) {
  if (output.block.memory == nullptr) return;
  std::unique_lock lock(mutex_);
  while (output.stream != kNoStream && output.block.size <= limit_) {
    if (idle_.size() < kMaxIdleBlocks && idleBytes_ + output.block.size <= limit_) {
      idleBytes_ += output.block.size;
      idle_.push_back(std::move(output));
      return;
    }
    if (idle_.empty()) break;
    Output oldest = std::move(idle_.front());
    idle_.erase(idle_.begin());
    idleBytes_ -= oldest.block.size;
    lock.unlock();
    free(std::move(oldest));
    lock.lock();
  }
  lock.unlock();
  free(std::move(output));
}

void OutputCache::free(Output output) const {
  const Device::Scope scope(*device_, std::nothrow);
  if (scope.isEntered() && output.written) device_->cuEventSynchronize(output.written.get());
  output = {};
}

void OutputCache::clear() {
  std::vector<Output> idle;
  {
    const std::scoped_lock lock(mutex_);
    idle.swap(idle_);
    idleBytes_ = 0;
  }
  for (Output& output : idle) free(std::move(output));
}

void OutputCache::close() {
  limit_ = 0;
  clear();
}

std::shared_ptr<Report> ReportPool::take() {
  constexpr size_t kSlabReports = 256;
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    void* slab = nullptr;
    device_->check(device_->cuMemHostAlloc(&slab, kSlabReports * sizeof(Report), 0),
                   "allocate pinned host memory");
    slabs_.push_back(device_->own(slab, device_->cuMemFreeHost));
    idle_.reserve(slabs_.size() * kSlabReports);
    for (size_t i = 0; i < kSlabReports; ++i) idle_.push_back(static_cast<Report*>(slab) + i);
  }
  Report* report = idle_.back();
  idle_.pop_back();
  lock.unlock();
  *report = {};
  return {report, [pool = shared_from_this()](Report* used) {
            const std::scoped_lock again(pool->mutex_);
            pool->idle_.push_back(used);
          }};
}

}  // namespace aotc::loader::cuda
