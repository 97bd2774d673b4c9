#include "tests/cuda/emulator/ptx/warp.h"

#include <cuda.h>

#include <cinttypes>

#include "tests/cuda/emulator/memory.h"
#include "tests/cuda/emulator/state.h"

namespace emulator::ptx {
namespace {

template <class T>
void blendLanes(T* __restrict to, const void* __restrict from, uint32_t mask) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto chosen = static_cast<T>(-static_cast<int64_t>(mask >> lane & 1));
    to[lane] = (static_cast<const T*>(from)[lane] & chosen) | (to[lane] & ~chosen);
  }
}

}  // namespace

void Warp::blend(Slot slot, const void* values, int bytes) const {
  switch (bytes) {
    case 1: return blendLanes(lanes<uint8_t>(slot), values, active);
    case 2: return blendLanes(lanes<uint16_t>(slot), values, active);
    case 4: return blendLanes(lanes<uint32_t>(slot), values, active);
    default: return blendLanes(lanes<uint64_t>(slot), values, active);
  }
}

Accessor::Window Accessor::locate(const Warp& warp, Space space, uint64_t address, uint32_t bytes) {
  const Block& block = *warp.block;
  if (address % bytes) {
    violate(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned: %u bytes at %#" PRIx64, bytes, address);
  }
  uint64_t base = 0;
  if (space == Space::Generic) {
    base = address >> 60 << 60;
    space = base == kSharedBase ? Space::Shared : base == kLocalBase ? Space::Local : Space::Global;
  }
  if (space == Space::Global) {
    Allocation& found = checkAccess(block.device, address, bytes);
    return {found.address, found.bytes - bytes + 1, found.data()};
  }

  const Variables* variables = &block.kernel.parameters;
  char* memory = const_cast<char*>(block.launch.parameters.data());
  if (space == Space::Shared) variables = &block.kernel.shared, memory = block.shared;
  if (space == Space::Local) variables = &block.kernel.local, memory = warp.local;
  const uint64_t index = (address - base) >> kVariableBits;
  if (index == 0 || index > variables->list.size()) {
    violate(CUDA_ERROR_ILLEGAL_ADDRESS, "no variable of this space is at %#" PRIx64, address);
  }
  const Variable& variable = variables->list[index - 1];
  const int64_t size = variable.bytes ? variable.bytes : block.launch.dynamicSharedBytes;
  const auto offset = static_cast<int64_t>(address - base - variable.address);
  if (offset < 0 || offset + bytes > size) {
    violate(CUDA_ERROR_ILLEGAL_ADDRESS,
            "out of bounds: %u bytes at offset %" PRId64 " of %s, which has %" PRId64, bytes,
            offset, variable.name.c_str(), size);
  }
  return {base + variable.address, static_cast<uint64_t>(size - bytes + 1),
          memory + (variable.bytes ? variable.offset : variables->bytes),
          space == Space::Local ? variables->bytes : 0};
}

}  // namespace emulator::ptx
