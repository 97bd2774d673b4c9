#include "support/fork.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>
#include <utility>

namespace aotc::support {
namespace {

constinit std::mutex forkMutex;
constinit std::atomic<uint32_t> generation = 1;

/// At load, since a fork could interrupt any later initialization.
[[gnu::constructor]] void watchForks() {
  pthread_atfork([] { forkMutex.lock(); }, [] { forkMutex.unlock(); },
                 [] {
                   ++generation;
                   forkMutex.unlock();
                 });
}

}  // namespace

uint32_t forkGeneration() { return generation.load(std::memory_order_relaxed); }

std::unique_lock<std::mutex> holdOffForks() { return std::unique_lock(forkMutex); }

bool RobustMutex::tryLockBriefly() {
  const uint32_t own = forkGeneration();
  uint32_t holder = holder_;
  if (holder == own) {
    constexpr timespec kPatience{.tv_nsec = 10'000'000};
    ++waiters_;
    syscall(SYS_futex, &holder_, FUTEX_WAIT_PRIVATE, own, &kPatience);
    --waiters_;
    holder = holder_;
  }
  if (holder == own || !holder_.compare_exchange_strong(holder, own)) return false;
  wasAbandoned_ |= holder != 0;
  return true;
}

void RobustMutex::unlock() {
  holder_ = 0;
  if (waiters_ != 0) syscall(SYS_futex, &holder_, FUTEX_WAKE_PRIVATE, 1);
}

bool RobustMutex::wasAbandoned() { return std::exchange(wasAbandoned_, false); }

}  // namespace aotc::support
