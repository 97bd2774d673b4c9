// Allocation and copies. Each call waits for as little as NVIDIA's description of it allows.
#include <algorithm>
#include <cstring>

#include "tests/cuda/emulator/driver/stream.h"
#include "tests/cuda/emulator/memory.h"

namespace emulator {
namespace {

constexpr int kInvalid = CUDA_ERROR_INVALID_VALUE;

uint64_t addressOf(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

uint64_t allocateCounted(int device, uint64_t bytes) {
  require(bytes > 0, kInvalid, "an allocation cannot be empty");
  const bool pinned = device == kPinnedHost;
  const auto limit = static_cast<uint64_t>(settings.memory_limit);
  if ((settings.fail_allocation > 0 && --settings.fail_allocation == 0) ||
      (!pinned && (bytes > limit || bytesInUse(device) + bytes > limit))) {
    fail(CUDA_ERROR_OUT_OF_MEMORY);
  }
  const uint64_t address = allocate(device, bytes);
  ++(pinned ? counters.host_allocations : counters.allocations);
  ++(pinned ? counters.live_host_allocations : counters.live_allocations);
  if (!pinned) counters.live_bytes += static_cast<int64_t>(bytes);
  return address;
}

void releaseCounted(uint64_t address) {
  const Allocation* found = findAllocation(address);
  const uint64_t bytes = found ? found->bytes : 0;
  release(address);
  --(isDeviceAddress(address) ? counters.live_allocations : counters.live_host_allocations);
  if (isDeviceAddress(address)) counters.live_bytes -= static_cast<int64_t>(bytes);
}

void freeNow(uint64_t address, bool onDevice) {
  if (!address) return;
  require(isDeviceAddress(address) == onDevice, kInvalid, "this is the other kind of memory");
  // With a sticky error, memory is still given up, so that one fault does not look like a leak.
  try {
    currentContext();
  } catch (const Failure& failure) {
    if (failure.violation.empty()) releaseCounted(address);
    throw;
  }
  forbidUnsafeCall();
  if (settings.free_waits) {
    ++counters.synchronizations;
    drain(currentContext());
  }
  releaseCounted(address);
}

bool isPageable(uint64_t address) { return !isDeviceAddress(address) && !findAllocation(address); }

void checkRange(uint64_t address, size_t bytes) {
  try {
    checkAccess(kAnyDevice, address, bytes);
  } catch (const Failure& failure) {
    throw Failure{kInvalid, failure.violation};
  }
}

enum class Side { Host, Device, Either };

void checkSide(uint64_t address, size_t bytes, Side side) {
  require(address && (side != Side::Host || !isDeviceAddress(address)), kInvalid,
          "this is not an address on the host");
  if (side == Side::Device || !isPageable(address)) checkRange(address, bytes);
}

void copy(uint64_t to, Side toSide, uint64_t from, Side fromSide, size_t bytes, CUstream handle,
          bool asynchronous) {
  Stream& stream = currentStream(handle);
  if (bytes == 0) return;
  checkSide(to, bytes, toSide);
  checkSide(from, bytes, fromSide);
  const bool toPageable = isPageable(to), fromPageable = isPageable(from);
  const auto* source = reinterpret_cast<const char*>(from);
  if (!asynchronous && fromPageable) synchronize(stream);
  // Pageable memory is read before the call returns, though it arrives later.
  std::shared_ptr<std::vector<char>> staged;
  if (fromPageable && !stream.capture) {
    staged = std::make_shared<std::vector<char>>(source, source + bytes);
  }
  submit(stream, {CU_GRAPH_NODE_TYPE_MEMCPY, [=] {
                    std::memmove(
                        toPageable ? reinterpret_cast<char*>(to) : access(kAnyDevice, to, bytes),
                        staged         ? staged->data()
                        : fromPageable ? source
                                       : access(kAnyDevice, from, bytes),
                        bytes);
                  }});
  ++counters.copies;
  const bool onDevice = isDeviceAddress(to) && (isDeviceAddress(from) || fromPageable);
  if (asynchronous ? toPageable && !stream.capture : !onDevice) synchronize(stream);
}

template <class T>
void fill(uint64_t to, T value, size_t count, CUstream handle) {
  Stream& stream = currentStream(handle);
  if (count == 0) return;
  require(to % sizeof(T) == 0, kInvalid, "the address is misaligned");
  checkRange(to, count * sizeof(T));
  submit(stream, {CU_GRAPH_NODE_TYPE_MEMSET, [=] {
                    char* data = access(kAnyDevice, to, count * sizeof(T));
                    std::fill_n(reinterpret_cast<T*>(data), count, value);
                  }});
  ++counters.memsets;
}

/// An empty allocation gives the defaults.
void describe(void* data, CUpointer_attribute attribute, const Allocation& of, uint64_t address) {
  const auto give = [&](auto value) { std::memcpy(data, &value, sizeof value); };
  const bool pinned = of.device == kPinnedHost;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return give(of.live ? addressOf(contexts[std::max(of.device, 0)].handle()) : 0);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return give(of.live ? int{pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE} : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return give(of.live ? std::max(of.device, 0) : int{CU_DEVICE_INVALID});
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return give(of.live ? address : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return give(0);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return give(of.address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(of.bytes);
    default: violate(kInvalid, "attribute %d is not emulated", attribute);
  }
}

}  // namespace

extern "C" {

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return driverCall([&] {
    forbidUnsafeCall();
    out(address) = allocateCounted(currentContext().device(), bytes);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return driverCall([&] { freeNow(address, true); });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return driverCall([&] {
    Stream& found = currentStream(stream);
    require(!found.capture, CUDA_ERROR_NOT_SUPPORTED, "allocation in a graph is not emulated");
    out(address) = allocateCounted(found.context->device(), bytes);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return driverCall([&] {
    Stream& found = currentStream(stream);
    forbidIfCapturing(found);
    checkRange(address, 1);
    submit(found, {CU_GRAPH_NODE_TYPE_MEM_FREE, [=] { releaseCounted(address); }});
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return driverCall([&] {
    currentContext();
    forbidUnsafeCall();
    out(pointer) = reinterpret_cast<void*>(allocateCounted(kPinnedHost, bytes));
  });
}

CUresult cuMemAllocHost(void** pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

CUresult cuMemFreeHost(void* pointer) {
  return driverCall([&] { freeNow(addressOf(pointer), false); });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  return driverCall([&] {
    currentContext();
    require(flags == 0 && findAllocation(addressOf(pointer)), kInvalid, "this is not pinned");
    out(address) = addressOf(pointer);
  });
}

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  return driverCall([&] {
    out(total) = settings.memory_limit;
    out(available) = *total - std::min(*total, bytesInUse(currentContext().device()));
  });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  return driverCall([&] {
    const Allocation* found = findAllocation(address);
    if (!found) fail(kInvalid);
    describe(data, attribute, *found, address);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** data,
                                CUdeviceptr address) {
  return driverCall([&] {
    const Allocation* found = findAllocation(address);
    for (unsigned index = 0; index < count; ++index) {
      describe(data[index], attributes[index], found ? *found : Allocation{}, address);
    }
  });
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return driverCall([&] { copy(to, Side::Either, from, Side::Either, bytes, nullptr, false); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return driverCall(
      [&] { copy(to, Side::Device, addressOf(from), Side::Host, bytes, nullptr, false); });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return driverCall(
      [&] { copy(addressOf(to), Side::Host, from, Side::Device, bytes, nullptr, false); });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return driverCall([&] { copy(to, Side::Device, from, Side::Device, bytes, nullptr, false); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return driverCall([&] { copy(to, Side::Either, from, Side::Either, bytes, stream, true); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return driverCall(
      [&] { copy(to, Side::Device, addressOf(from), Side::Host, bytes, stream, true); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return driverCall(
      [&] { copy(addressOf(to), Side::Host, from, Side::Device, bytes, stream, true); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return driverCall([&] { copy(to, Side::Device, from, Side::Device, bytes, stream, true); });
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return driverCall([&] { fill(to, value, count, nullptr); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return driverCall([&] { fill(to, value, count, stream); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return driverCall([&] { fill(to, value, count, stream); });
}

}  // extern "C"
}  // namespace emulator
