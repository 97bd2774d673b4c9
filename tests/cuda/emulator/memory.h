// The address space. Device addresses are not canonical, so the host crashes if it uses one. Each
// allocation lies far from all others, and no address is used twice.
#pragma once

#include <cstdint>

namespace emulator {

/// What fresh memory holds: NaN in every floating type, and -1 in every signed one.
constexpr int kPoison = 0xff;
/// In place of a device's number.
constexpr int kPinnedHost = -1;
constexpr int kAnyDevice = -2;

struct Allocation {
  uint64_t address = 0;
  uint64_t bytes = 0;
  int device = 0;
  bool live = false;
  /// Null until the first access.
  char* contents = nullptr;

  char* data();
};

/// The result is aligned to 256 bytes and, on a device, to no more.
uint64_t allocate(int device, uint64_t bytes);
/// Takes what `allocate` gave.
void release(uint64_t address);
uint64_t bytesInUse(int device);

inline bool isDeviceAddress(uint64_t address) { return address >> 62 == 1; }

/// The live allocation that holds `address`, or null. Valid until the next `allocate`.
Allocation* findAllocation(uint64_t address);

/// The same, if `device` may access all of these bytes. Otherwise, an illegal address.
Allocation& checkAccess(int device, uint64_t address, uint64_t bytes);

/// Where the emulator keeps those bytes.
char* access(int device, uint64_t address, uint64_t bytes);

/// Checks the access, and leaves poison there.
void spoil(int device, uint64_t address, uint64_t bytes);

}  // namespace emulator
