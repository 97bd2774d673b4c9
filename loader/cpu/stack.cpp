#include "loader/cpu/stack.h"

#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace aotc::loader {
namespace {

/// What abi.h lets a task use, and the frames around it.
constexpr size_t kNeededBytes = size_t{320} << 10;
/// Callbacks and foreign operators run on it too. Only the pages that are touched take memory.
constexpr size_t kSpareBytes = size_t{8} << 20;
constexpr size_t kGuardBytes = size_t{64} << 10;

struct Bounds {
  uintptr_t low = 0;
  size_t size = 0;
};

/// Of the stack that this thread is known to be on. A fiber's lies outside them.
thread_local Bounds bounds;

struct Pending {
  void (*body)(const void*);
  const void* closure;
};
thread_local Pending pending;

Bounds boundsOfThread() {
  pthread_attr_t attributes;
  void* low = nullptr;
  size_t size = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &low, &size);
    pthread_attr_destroy(&attributes);
  }
  return {reinterpret_cast<uintptr_t>(low) | 1, size};
}

/// Holds each thread's idle spare stack, and frees it when the thread ends.
pthread_key_t spareKey;

[[gnu::constructor]] void makeSpareKey() {
  pthread_key_create(&spareKey, [](void* stack) { munmap(stack, kSpareBytes); });
}

[[gnu::destructor]] void dropSpareKey() { pthread_key_delete(spareKey); }

void* takeSpare() {
  if (void* idle = pthread_getspecific(spareKey)) {
    pthread_setspecific(spareKey, nullptr);
    return idle;
  }
  void* stack = mmap(nullptr, kSpareBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED) return nullptr;
  mprotect(stack, kGuardBytes, PROT_NONE);
  return stack;
}

[[gnu::noinline]] bool callOnSpare(Pending call) {
  void* stack = takeSpare();
  if (stack == nullptr) return false;
  ucontext_t caller;
  ucontext_t callee;
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = stack, .ss_size = kSpareBytes};
  callee.uc_link = &caller;
  makecontext(&callee, [] { pending.body(pending.closure); }, 0);
  pending = call;
  const Bounds own = std::exchange(
      bounds, {reinterpret_cast<uintptr_t>(stack) + kGuardBytes, kSpareBytes - kGuardBytes});
  swapcontext(&caller, &callee);
  bounds = own;
  if (pthread_getspecific(spareKey) != nullptr || pthread_setspecific(spareKey, stack) != 0) {
    munmap(stack, kSpareBytes);
  }
  return true;
}

}  // namespace

bool callWithRoom(void (*body)(const void*), const void* closure) noexcept {
  if (bounds.low == 0) bounds = boundsOfThread();
  const uintptr_t room = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - bounds.low;
  if (room < kNeededBytes || room > bounds.size) return callOnSpare({body, closure});
  body(closure);
  return true;
}

}  // namespace aotc::loader
