#include "support/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <map>
#include <mutex>
#include <vector>

#include "support/error.h"
#include "support/float_mode.h"
#include "support/fork.h"
#include "support/memory.h"
#include "support/processors.h"

namespace aotc::support {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using std::memory_order_acq_rel;
using std::memory_order_acquire;
using std::memory_order_relaxed;
using std::memory_order_release;

/// Waking a worker takes some 50 µs. Within a call another loop is sure to come; after it, spinning
/// only helps a caller that calls again at once.
constexpr auto kSpinWithinCall = 2ms;
constexpr auto kSpinAfterCall = 100us;
constexpr size_t kWorkerStackBytes = size_t{2} << 20;
/// Processors fetch cache lines in pairs.
constexpr size_t kApart = 2 * kCacheLine;

/// Spins for a few microseconds. Returns whether `ready` came true.
template <typename Ready>
bool spinBriefly(const Ready& ready) {
  for (int round = 0; round < 256; ++round) {
    if (ready()) return true;
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    asm volatile("isb");
#endif
  }
  return false;
}

/// The units of a loop that nobody has taken from one thread's range.
class alignas(kApart) WorkRange {
 public:
  struct Bounds {
    uint32_t begin = 0;
    uint32_t end = 0;
  };

  void assign(Bounds range) { range_.store(range, memory_order_release); }

  /// Takes a third of what is left: few exchanges at first, and a fine balance at the end.
  Bounds take(bool fromFront) {
    Bounds left = range_.load(memory_order_relaxed);
    while (left.begin != left.end) {
      const uint32_t size = (left.end - left.begin + 2) / 3;
      const uint32_t cut = fromFront ? left.begin + size : left.end - size;
      const Bounds front{left.begin, cut};
      const Bounds back{cut, left.end};
      if (range_.compare_exchange_weak(left, fromFront ? back : front, memory_order_acquire,
                                       memory_order_relaxed)) {
        return fromFront ? front : back;
      }
    }
    return {};
  }

 private:
  std::atomic<Bounds> range_;
};

/// One caller's current loop. A thread reads the task only after it has taken a range, and a loop
/// lasts until all that was taken is reported done. So a latecomer either finds nothing or joins
/// whichever loop is current, and nobody has to enter or leave.
class alignas(kApart) Loop {
 public:
  void reserve(int threads) { ranges_ = std::vector<WorkRange>(threads); }

  void open(ThreadPool::Task task, const void* closure, int64_t count, int threads) {
    task_ = task;
    closure_ = closure;
    mode_ = FloatMode::current();
    count_ = count;
    unitItems_ = (count >> 31) + 1;
    const int64_t units = unitItems_ == 1 ? count : (count - 1) / unitItems_ + 1;
    const auto width = static_cast<uint32_t>(std::min<int64_t>(threads, units));
    width_.store(width, memory_order_relaxed);
    unfinished_.store(units, memory_order_relaxed);
    const uint32_t each = static_cast<uint32_t>(units) / width;
    const uint32_t extra = static_cast<uint32_t>(units) % width;
    for (uint32_t thread = 0, begin = 0; thread < width; ++thread) {
      const uint32_t end = begin + each + (thread < extra ? 1 : 0);
      ranges_[thread].assign({begin, end});
      begin = end;
    }
  }

  void work(uint32_t thread) {
    const uint32_t width = width_.load(memory_order_relaxed);
    if (thread >= width) return;
    int64_t done = drain(ranges_[thread], /*fromFront=*/true);
    for (uint32_t step = 1; step < width; ++step) {
      const uint32_t victim = thread + step < width ? thread + step : thread + step - width;
      done += drain(ranges_[victim], /*fromFront=*/false);
    }
    if (done != 0) unfinished_.fetch_sub(done, memory_order_release);
  }

  void wait() const {
    while (!spinBriefly([this] { return unfinished_.load(memory_order_acquire) == 0; })) {
      sched_yield();  // The worker that we wait for may need this core.
    }
  }

 private:
  int64_t drain(WorkRange& source, bool fromFront) const {
    int64_t done = 0;
    for (WorkRange::Bounds range; range = source.take(fromFront), range.begin != range.end;) {
      const auto end = std::min<uint64_t>(static_cast<uint64_t>(unitItems_) * range.end, count_);
      const FloatMode::Scope mode(mode_);
      task_(closure_, range.begin * unitItems_, static_cast<int64_t>(end));
      done += range.end - range.begin;
    }
    return done;
  }

  ThreadPool::Task task_ = nullptr;
  const void* closure_ = nullptr;
  FloatMode mode_;
  int64_t count_ = 0;
  /// Ranges count units of this many items, so that they fit in 32 bits.
  int64_t unitItems_ = 1;
  std::atomic<uint32_t> width_ = 0;
  std::vector<WorkRange> ranges_;
  alignas(kApart) std::atomic<int64_t> unfinished_ = 0;
};

/// Tells workers that a loop has been opened, without a system call unless one of them sleeps.
class alignas(kApart) Bell {
 public:
  uint32_t rings() const { return word_.load(memory_order_acquire) & ~kSleepers; }

  void ring() {
    if ((word_.fetch_add(2, memory_order_acq_rel) & kSleepers) == 0) return;
    word_.fetch_and(~kSleepers, memory_order_relaxed);
    syscall(SYS_futex, &word_, FUTEX_WAKE_PRIVATE, INT_MAX);
  }

  /// Returns at once if `rings()` is no longer `heard`, and may return early.
  void sleep(uint32_t heard) {
    if ((word_.fetch_or(kSleepers, memory_order_relaxed) & ~kSleepers) != heard) return;
    syscall(SYS_futex, &word_, FUTEX_WAIT_PRIVATE, heard | kSleepers, nullptr);
  }

 private:
  static constexpr uint32_t kSleepers = 1;
  std::atomic<uint32_t> word_ = 0;
};

int defaultThreads() {
  const char* setting = std::getenv("AOTC_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe)
  if (setting == nullptr || *setting == '\0') {
    return std::min(usableCores(), ThreadPool::kMaxThreads);
  }
  const std::string_view text = setting;
  int threads = 0;
  if (std::from_chars(text.begin(), text.end(), threads).ptr != text.end() || threads < 1) {
    throw Error(Code::BadInput, "AOTC_NUM_THREADS is '", text, "'; expected a positive number");
  }
  return threads;
}

}  // namespace

/// The workers of one process, and a loop for each caller that they may help.
class ThreadPool::Team {
 public:
  explicit Team(int threads)
      : threads_(threads), loops_(std::min(threads, 64)), workers_(threads - 1) {
    for (Loop& loop : loops_) loop.reserve(threads);
    startWorkers();
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() {
    stopping_.store(true, memory_order_relaxed);
    bell_.ring();
    for (const Worker& worker : workers_) {
      if (worker.started) pthread_join(worker.handle, nullptr);
    }
  }

  /// After a fork the workers are gone, and the rest may be in any state: it is left alone.
  bool isInherited() const { return generation_ != forkGeneration(); }

  /// Returns -1 if callers already fill the cores.
  int takeSlot() {
    uint64_t taken = taken_.load(memory_order_relaxed);
    while (true) {
      const int slot = std::countr_one(taken);
      if (slot >= std::ssize(loops_)) return -1;
      if (taken_.compare_exchange_weak(taken, taken | uint64_t{1} << slot, memory_order_acquire,
                                       memory_order_relaxed)) {
        return slot;
      }
    }
  }
  void returnSlot(int slot) { taken_.fetch_and(~(uint64_t{1} << slot), memory_order_release); }

  /// How many threads a loop may have now, its caller included.
  int width() const { return threads_ + 1 - std::popcount(taken_.load(memory_order_relaxed)); }

  void run(int slot, int width, Task task, const void* closure, int64_t count) {
    Loop& loop = loops_[slot];
    loop.open(task, closure, count, width);
    bell_.ring();
    loop.work(0);
    loop.wait();
  }

 private:
  struct Worker {
    Team* team = nullptr;
    uint32_t thread = 0;
    pthread_t handle{};
    bool started = false;
  };

  void startWorkers() {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kWorkerStackBytes);
    // Workers inherit this mask, which leaves the host's signals to the host's threads.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    const auto main = [](void* argument) -> void* {
      const Worker& worker = *static_cast<Worker*>(argument);
      worker.team->serve(worker.thread);
      return nullptr;
    };
    const std::vector<int> processors = usableProcessors();
    uint32_t thread = 0;
    for (Worker& worker : workers_) {
      worker.team = this;
      worker.thread = ++thread;
      worker.started = pthread_create(&worker.handle, &attributes, main, &worker) == 0;
      if (!worker.started) continue;
      // From here, since on a busy machine it may be long before the worker first runs.
      pthread_setname_np(worker.handle, "aotc-worker");
      allowProcessors(worker.handle, processors);
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    pthread_attr_destroy(&attributes);
  }

  void serve(uint32_t thread) {
    while (true) {
      const uint32_t heard = bell_.rings();
      if (stopping_.load(memory_order_relaxed)) return;
      for (uint64_t taken = taken_.load(memory_order_relaxed); taken != 0; taken &= taken - 1) {
        loops_[std::countr_zero(taken)].work(thread);
      }
      awaitRing(heard);
    }
  }

  void awaitRing(uint32_t heard) {
    const auto rang = [&] { return bell_.rings() != heard; };
    if (spinBriefly(rang)) return;
    const Clock::time_point start = Clock::now();
    while (!spinBriefly(rang)) {
      const bool withinCall = taken_.load(memory_order_relaxed) != 0;
      if (Clock::now() - start > (withinCall ? kSpinWithinCall : kSpinAfterCall)) {
        bell_.sleep(heard);
      } else {
        sched_yield();
      }
    }
  }

  Bell bell_;
  const int threads_;
  const uint32_t generation_ = forkGeneration();
  std::vector<Loop> loops_;
  std::vector<Worker> workers_;
  /// A bit for each loop that a caller holds.
  std::atomic<uint64_t> taken_ = 0;
  std::atomic<bool> stopping_ = false;
};

ThreadPool::~ThreadPool() {
  const Team* team = team_.load();
  if (team != nullptr && !team->isInherited()) delete team;
}

std::shared_ptr<ThreadPool> ThreadPool::shared(int threads) {
  if (threads == 0) threads = defaultThreads();
  if (threads < 1 || threads > kMaxThreads) {
    throw Error(Code::BadInput, "expected 1 to ", kMaxThreads, " threads, got ", threads);
  }
  const auto lock = holdOffForks();
  // Never destroyed, since models may outlive static objects.
  static auto* const pools = new std::map<int, std::weak_ptr<ThreadPool>>;
  std::shared_ptr<ThreadPool> pool = (*pools)[threads].lock();
  if (!pool) (*pools)[threads] = pool = std::make_shared<ThreadPool>(threads);
  return pool;
}

ThreadPool::Team* ThreadPool::team() noexcept {
  Team* current = team_.load(memory_order_acquire);
  if (current != nullptr && !current->isInherited()) return current;
  try {
    auto fresh = std::make_unique<Team>(threads_);
    return team_.compare_exchange_strong(current, fresh.get()) ? fresh.release() : current;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

ThreadPool::Lease::~Lease() {
  if (slot_ >= 0) team_->returnSlot(slot_);
}

void ThreadPool::Lease::parallelFor(Task task, const void* closure, int64_t count) noexcept {
  if (count <= 0) return;
  if (count > 1 && pool_->threads_ > 1) {
    if (team_ == nullptr) team_ = pool_->team();
    if (team_ != nullptr && slot_ < 0) slot_ = team_->takeSlot();
    if (const int width = slot_ < 0 ? 1 : team_->width(); width > 1) {
      team_->run(slot_, width, task, closure, count);
      return;
    }
  }
  task(closure, 0, count);
}

}  // namespace aotc::support
