// Threads for parallel loops, which may be only microseconds long.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace aotc::support {

/// Workers start when first needed, and again in the child of a fork. They spin for a moment after
/// a loop, and then sleep. A loop never waits for a worker that has not taken part in it, so a
/// sleeping, descheduled or missing worker costs only its help.
class ThreadPool {
  class Team;

 public:
  static constexpr int kMaxThreads = 1024;

  /// Does the items [begin, end) of a parallel loop.
  using Task = void (*)(const void* closure, int64_t begin, int64_t end);

  /// `threads` counts the caller.
  explicit ThreadPool(int threads) : threads_(threads) {}
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  /// No lease may be left.
  ~ThreadPool();

  /// The process's pool of that size, which lasts while anything refers to it. 0 stands for
  /// AOTC_NUM_THREADS, or without that for the usable cores. Throws Error for a bad size.
  static std::shared_ptr<ThreadPool> shared(int threads = 0);

  int threads() const { return threads_; }

  /// One caller's use of the pool, for a series of loops. Any number may exist at once. Each
  /// one beyond the first takes the place of a worker, so that the cores are not oversubscribed.
  class Lease {
   public:
    explicit Lease(ThreadPool& pool) : pool_(&pool) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    /// Covers [0, count) with calls to `task`, which must not throw. Each thread goes through its
    /// own contiguous range in order, and then takes from the far end of the others'. All
    /// round, and treat denormals, as the caller does.
    void parallelFor(Task task, const void* closure, int64_t count) noexcept;

   private:
    ThreadPool* pool_;
    Team* team_ = nullptr;
    int slot_ = -1;
  };

  /// Calls `body(item)` for each item of [0, count).
  template <typename Body>
  void forEach(int64_t count, const Body& body) {
    const auto task = [](const void* closure, int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) (*static_cast<const Body*>(closure))(item);
    };
    Lease(*this).parallelFor(task, &body, count);
  }

 private:
  /// Null if there is no memory for one.
  Team* team() noexcept;

  int threads_;
  std::atomic<Team*> team_ = nullptr;
};

}  // namespace aotc::support
