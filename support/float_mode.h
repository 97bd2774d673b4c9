// How a thread rounds, and whether it flushes denormal numbers to zero.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace aotc::support {

/// By default that of IEEE 754, in which a process starts.
class FloatMode {
 public:
  static FloatMode current() {
    FloatMode mode;
#ifdef __x86_64__
    constexpr uint64_t kStickyFlags = 0x3f;
    mode.bits_ = _mm_getcsr() & ~kStickyFlags;
#else
    asm volatile("mrs %0, fpcr" : "=r"(mode.bits_));
#endif
    return mode;
  }

  class Scope;

 private:
  void enter() const {
#ifdef __x86_64__
    _mm_setcsr(static_cast<unsigned>(bits_));
#else
    asm volatile("msr fpcr, %0" : : "r"(bits_));
#endif
  }

#ifdef __x86_64__
  uint64_t bits_ = 0x1f80;
#else
  uint64_t bits_ = 0;
#endif
};

/// Puts this thread in a mode, and afterwards back in its own.
class FloatMode::Scope {
 public:
  explicit Scope(FloatMode mode) : own_(current()), differs_(mode.bits_ != own_.bits_) {
    if (differs_) mode.enter();
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() {
    if (differs_) own_.enter();
  }

 private:
  FloatMode own_;
  bool differs_;
};

}  // namespace aotc::support
