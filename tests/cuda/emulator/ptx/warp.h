// What an instruction acts on.
#pragma once

#include <bit>
#include <cstring>

#include "tests/cuda/emulator/ptx/program.h"

namespace emulator::ptx {

struct Block {
  const Kernel& kernel;
  const Launch& launch;
  int device;
  char* shared;
};

struct AsyncCopy {
  char* to;
  const char* from;
  uint8_t bytes, bytesRead, lane;
  uint32_t group;
};

struct Warp {
  const Block* block = nullptr;
  char* registers = nullptr;
  /// One thread's after another's.
  char* local = nullptr;
  /// The lanes that execute this instruction.
  uint32_t active = 0;
  /// Lanes write to memory in the order of their numbers xor this.
  int twist = 0;
  std::vector<AsyncCopy> copies;
  std::array<uint32_t, kLanes> committedGroups{};

  template <class T>
  T* lanes(Slot slot) const {
    return reinterpret_cast<T*>(registers + slot);
  }

  /// Writes the active lanes.
  template <class T>
  void set(Slot slot, const T (&values)[kLanes]) const {
    if (active == kAllLanes) {
      std::memcpy(registers + slot, values, sizeof values);
    } else {
      blend(slot, values, sizeof(T));
    }
  }

  void blend(Slot slot, const void* values, int bytes) const;

  /// The lanes, active or not, in which a predicate is true.
  uint32_t ballot(Slot predicate) const {
    uint32_t result = 0;
    for (int word = 0; word < 4; ++word) {
      const uint64_t bits = lanes<uint64_t>(predicate)[word] & 0x0101010101010101;
      result |= (bits * 0x0102040810204080 >> 56) << (8 * word);
    }
    return result;
  }
};

template <class Visit>
void forEachLane(uint32_t mask, const Visit& visit) {
  for (; mask; mask &= mask - 1) visit(std::countr_zero(mask));
}

/// Checks the accesses of one instruction. Those of its lanes mostly fall in the same allocation.
class Accessor {
 public:
  Accessor(const Warp& warp, Space space, uint32_t bytes)
      : warp_(warp), space_(space), bytes_(bytes) {}

  char* at(uint64_t address, int lane) {
    if (address - window_.start >= window_.places || (address & (bytes_ - 1))) [[unlikely]] {
      window_ = locate(warp_, space_, address, bytes_);
    }
    return window_.data + (address - window_.start) + lane * window_.laneStride;
  }

 private:
  struct Window {
    uint64_t start = 0;
    /// How many addresses from there on leave room for the access.
    uint64_t places = 0;
    char* data = nullptr;
    uint64_t laneStride = 0;
  };
  static Window locate(const Warp& warp, Space space, uint64_t address, uint32_t bytes);

  const Warp& warp_;
  Space space_;
  uint32_t bytes_;
  Window window_;
};

}  // namespace emulator::ptx
