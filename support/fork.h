// What the loader needs in order to work in the child of a fork.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace aotc::support {

/// Differs between a process and each of its ancestors, and is never 0.
uint32_t forkGeneration();

/// No fork begins while this is held. It is for short work on what the whole process shares.
std::unique_lock<std::mutex> holdOffForks();

/// A mutex that the child of a fork can take, although a thread that it lacks was holding it.
class RobustMutex {
 public:
  void lock() {
    while (!tryLockBriefly()) {
    }
  }
  /// Gives up after some milliseconds.
  bool tryLockBriefly();
  void unlock();

  /// For its holder: whether it has been taken over in that way since this was last asked. What it
  /// guards may then be half changed.
  bool wasAbandoned();

 private:
  /// The generation of the process that holds it, or 0.
  std::atomic<uint32_t> holder_ = 0;
  std::atomic<uint32_t> waiters_ = 0;
  bool wasAbandoned_ = false;
};

}  // namespace aotc::support
