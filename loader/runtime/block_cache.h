// Memory for tensors, reused so that a call does not pay for fresh pages.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "loader/names.h"

namespace aotc::loader {

class BlockCache;

/// Uninitialised memory, aligned to a cache line, which goes back to its cache when destroyed.
class Block {
 public:
  Block() = default;
  /// Memory from elsewhere, perhaps on a GPU, which lasts as long as `owner`.
  Block(void* data, size_t size, std::shared_ptr<void> owner)
      : data_(static_cast<std::byte*>(data)), size_(size), owner_(std::move(owner)) {}
  Block(Block&& other) noexcept { swap(other); }
  Block& operator=(Block other) noexcept {
    swap(other);
    return *this;
  }
  ~Block();

  /// Never null for a block from a cache, even an empty one.
  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  friend class BlockCache;
  void swap(Block& other) noexcept;

  std::byte* data_ = nullptr;
  size_t size_ = 0;
  /// A small block is from malloc, and a large one is pages from `cache_`.
  void* heap_ = nullptr;
  Mapping pages_;
  std::shared_ptr<BlockCache> cache_;
  std::shared_ptr<void> owner_;
};

/// Any thread may use it. It never waits for a lock, which a fork might have left held.
class BlockCache : public std::enable_shared_from_this<BlockCache> {
 public:
  /// Keeps at most `limit` bytes of idle blocks.
  explicit BlockCache(size_t limit) : limit_(limit) { idle_.reserve(kMaxIdleBlocks); }

  /// Throws Error if there is no memory.
  Block take(size_t size);

  /// Frees the blocks that have been idle since the last trim.
  void trim();

  /// Frees the idle blocks, and from now on keeps none. There must be no more calls to `take`.
  void close();

  size_t limit() const { return limit_.load(std::memory_order_relaxed); }
  size_t idleBytes() const { return idleBytes_.load(std::memory_order_relaxed); }

 private:
  friend class Block;
  static constexpr size_t kMaxIdleBlocks = 256;

  struct Idle {
    Mapping pages;
    bool stale = false;
  };

  std::unique_lock<std::mutex> tryLock();
  Mapping reuse(size_t size);
  void giveBack(Mapping pages) noexcept;
  void dropOldest();

  std::mutex mutex_;
  std::atomic<size_t> limit_;
  /// Oldest first.
  std::vector<Idle> idle_;
  std::atomic<size_t> idleBytes_ = 0;
};

}  // namespace aotc::loader
