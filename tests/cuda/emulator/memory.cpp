#include "tests/cuda/emulator/memory.h"

#include <cuda.h>

#include <cinttypes>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "tests/cuda/emulator/control.h"
#include "tests/cuda/emulator/state.h"

namespace emulator {
namespace {

constexpr uint64_t kDeviceBase = uint64_t{1} << 62;
/// Each allocation starts in the middle of a span of this many bits.
constexpr int kSpanBits = 37;

struct Space {
  std::vector<Allocation> onDevices;
  std::map<uint64_t, Allocation> pinned;
  std::map<int, uint64_t> used;
};
Space& space = *new Space;

/// Whether it is live or not, and whether or not `address` is in its bounds.
Allocation* nearest(uint64_t address) {
  if (isDeviceAddress(address)) {
    const uint64_t index = (address - kDeviceBase) >> kSpanBits;
    return index < space.onDevices.size() ? &space.onDevices[index] : nullptr;
  }
  auto after = space.pinned.upper_bound(address);
  return after == space.pinned.begin() ? nullptr : &(--after)->second;
}

}  // namespace

char* Allocation::data() {
  if (!contents && settings.sampled_blocks && device != kPinnedHost) {
    // Zero is a valid index, and pages that no sampled block touches then cost nothing.
    contents = static_cast<char*>(std::calloc(bytes + 1, 1));
  }
  if (!contents) {
    contents = static_cast<char*>(std::aligned_alloc(256, (bytes / 256 + 1) * 256));
    if (!contents) fail(CUDA_ERROR_OUT_OF_MEMORY);
    std::memset(contents, kPoison, bytes);
  }
  return contents;
}

uint64_t allocate(int device, uint64_t bytes) {
  constexpr uint64_t kHalfSpan = uint64_t{1} << (kSpanBits - 1);
  if (bytes > kHalfSpan - 256) fail(CUDA_ERROR_OUT_OF_MEMORY);
  Allocation made{.bytes = bytes, .device = device, .live = true};
  if (device == kPinnedHost) {
    made.address = reinterpret_cast<uint64_t>(made.data());
    space.pinned[made.address] = made;
  } else {
    made.address = kDeviceBase + (space.onDevices.size() << kSpanBits) + kHalfSpan + 256;
    space.onDevices.push_back(made);
  }
  space.used[device] += bytes;
  return made.address;
}

void release(uint64_t address) {
  Allocation* found = nearest(address);
  require(found && found->live && found->address == address, CUDA_ERROR_INVALID_VALUE,
          "this is not the start of a live allocation");
  std::free(found->contents);
  found->contents = nullptr;
  found->live = false;
  space.used[found->device] -= found->bytes;
  space.pinned.erase(address);
}

uint64_t bytesInUse(int device) { return space.used[device]; }

Allocation* findAllocation(uint64_t address) {
  Allocation* found = nearest(address);
  return found && found->live && address - found->address < found->bytes ? found : nullptr;
}

Allocation& checkAccess(int device, uint64_t address, uint64_t bytes) {
  constexpr int kIllegal = CUDA_ERROR_ILLEGAL_ADDRESS;
  Allocation* found = isDeviceAddress(address) ? nearest(address) : findAllocation(address);
  if (!found) violate(kIllegal, "%#" PRIx64 " is neither device nor pinned memory", address);
  if (!found->live) violate(kIllegal, "%#" PRIx64 " is used after it was freed", address);
  const uint64_t offset = address - found->address;
  if (offset > found->bytes || bytes > found->bytes - offset) {
    violate(kIllegal,
            "out of bounds: %" PRIu64 " bytes at offset %" PRId64 " of an allocation of %" PRIu64,
            bytes, static_cast<int64_t>(offset), found->bytes);
  }
  if (device != kAnyDevice && found->device != kPinnedHost && found->device != device) {
    violate(kIllegal, "device %d accesses the memory of device %d", device, found->device);
  }
  return *found;
}

char* access(int device, uint64_t address, uint64_t bytes) {
  Allocation& found = checkAccess(device, address, bytes);
  return found.data() + (address - found.address);
}

void spoil(int device, uint64_t address, uint64_t bytes) {
  if (bytes && checkAccess(device, address, bytes).contents) {
    std::memset(access(device, address, bytes), kPoison, bytes);
  }
}

extern "C" {

uint64_t emulated_cuda_allocate(int device, size_t bytes) {
  uint64_t address = 0;
  entry<int>([&] { address = allocate(device, bytes); }, __func__);
  return address;
}

int emulated_cuda_free(uint64_t address) {
  return entry<int>([&] { release(address); }, __func__);
}

int emulated_cuda_read(void* to, uint64_t from, size_t bytes) {
  if (bytes == 0) return 0;
  return entry<int>([&] { std::memcpy(to, access(kAnyDevice, from, bytes), bytes); }, __func__);
}

int emulated_cuda_write(uint64_t to, const void* from, size_t bytes) {
  if (bytes == 0) return 0;
  return entry<int>([&] { std::memcpy(access(kAnyDevice, to, bytes), from, bytes); }, __func__);
}

}  // extern "C"
}  // namespace emulator
