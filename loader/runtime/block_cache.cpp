#include "loader/runtime/block_cache.h"

#include <sched.h>

#include <bit>
#include <cstdlib>

#include "loader/names.h"

namespace aotc::loader {
namespace {

/// Below this, malloc reuses memory well enough.
constexpr size_t kSmallestCached = size_t{64} << 10;

/// Leaves up to an eighth to spare, so that slowly growing sizes share blocks.
size_t sizeClassOf(size_t size) { return roundUp(size, std::bit_floor(size) / 8); }

}  // namespace

Block::~Block() {
  std::free(heap_);
  if (cache_) cache_->giveBack(std::move(pages_));
}

void Block::swap(Block& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(heap_, other.heap_);
  std::swap(pages_, other.pages_);
  cache_.swap(other.cache_);
  owner_.swap(other.owner_);
}

Block BlockCache::take(size_t size) {
  Block block;
  if (size < kSmallestCached) {
    // Several times faster than aligned_alloc, which bypasses malloc's per-thread cache.
    size_t room = size + kCacheLine;
    void* data = block.heap_ = std::malloc(room);
    if (data == nullptr) throw Error(Code::OutOfMemory, "cannot allocate ", size, " bytes");
    block.data_ = static_cast<std::byte*>(std::align(kCacheLine, size, data, room));
    block.size_ = size;
    return block;
  }
  block.pages_ = reuse(size);
  if (block.pages_.size() == 0) {
    block.pages_ = Mapping::anonymous(size > PTRDIFF_MAX ? size : sizeClassOf(size));
  }
  block.data_ = block.pages_.data();
  block.size_ = block.pages_.size();
  block.cache_ = shared_from_this();
  return block;
}

void BlockCache::trim() {
  if (const auto lock = tryLock()) {
    while (!idle_.empty() && idle_.front().stale) dropOldest();
    for (Idle& idle : idle_) idle.stale = true;
  }
}

void BlockCache::close() {
  limit_ = 0;
  if (const auto lock = tryLock()) {
    while (!idle_.empty()) dropOldest();
  }
}

std::unique_lock<std::mutex> BlockCache::tryLock() {
  std::unique_lock lock(mutex_, std::defer_lock);
  for (int attempt = 0; attempt < 16 && !lock.try_lock(); ++attempt) sched_yield();
  return lock;
}

Mapping BlockCache::reuse(size_t size) {
  const auto lock = tryLock();
  if (!lock) return {};
  // The smallest that fits, and of those the newest, which is the likeliest to be in a cache.
  auto best = idle_.end();
  for (auto idle = idle_.begin(); idle != idle_.end(); ++idle) {
    const size_t has = idle->pages.size();
    if (has < size || has / 2 > size) continue;
    if (best == idle_.end() || has <= best->pages.size()) best = idle;
  }
  if (best == idle_.end()) return {};
  Mapping pages = std::move(best->pages);
  idle_.erase(best);
  idleBytes_ -= pages.size();
  return pages;
}

void BlockCache::giveBack(Mapping pages) noexcept {
  const auto lock = tryLock();
  const size_t limit = limit_;
  if (!lock || pages.size() > limit) return;
  while (idle_.size() == kMaxIdleBlocks || idleBytes_ + pages.size() > limit) dropOldest();
  idleBytes_ += pages.size();
  idle_.push_back({std::move(pages)});
}

void BlockCache::dropOldest() {
  idleBytes_ -= idle_.front().pages.size();
  idle_.erase(idle_.begin());
}

}  // namespace aotc::loader
