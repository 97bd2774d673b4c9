#include "tests/cuda/emulator/driver/context.h"

#include <algorithm>
#include <cstdio>

#include "tests/cuda/emulator/driver/stream.h"

namespace emulator {
namespace {

bool initialized = false;
bool inCallback = false;

/// This has no destructor, since callers may use it while their thread ends.
struct ContextStack {
  std::array<Context*, 64> items;
  size_t depth;

  Context* top() const { return depth ? items[depth - 1] : nullptr; }
};
thread_local ContextStack stack;

Context& ofDevice(CUdevice device) {
  if (device < 0 || device >= std::min(settings.devices, std::ssize(contexts))) {
    fail(CUDA_ERROR_INVALID_DEVICE);
  }
  return contexts[device];
}

void push(CUcontext handle) {
  const auto found = std::ranges::find_if(contexts, [&](auto& c) { return c.handle() == handle; });
  require(found != contexts.end() && found->retains > 0, CUDA_ERROR_INVALID_CONTEXT,
          "this is not a live context");
  require(stack.depth < stack.items.size(), CUDA_ERROR_INVALID_CONTEXT,
          "contexts are pushed and never popped");
  stack.items[stack.depth++] = &*found;
}

int64_t attribute(CUdevice_attribute which) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return settings.capability / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return settings.capability % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return settings.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 4096;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return sharedMemoryLimit();
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return 1;
    default: violate(CUDA_ERROR_INVALID_VALUE, "attribute %d is not emulated", which);
  }
}

}  // namespace

std::array<Context, 16>& contexts = *new std::array<Context, 16>;

int Context::device() const { return static_cast<int>(this - contexts.data()); }

void Context::check() const {
  require(retains > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context has been released");
  if (error) fail(error);
}

Context& currentContext() {
  require(stack.top() != nullptr, CUDA_ERROR_INVALID_CONTEXT, "no context is current");
  stack.top()->check();
  return *stack.top();
}

int sharedMemoryLimit() {
  const int64_t capability = settings.capability;
  return (capability == 80 ? 163 : capability == 90 || capability == 100 ? 227 : 99) << 10;
}

void checkCallable() {
  require(initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded");
  require(!inCallback, CUDA_ERROR_NOT_PERMITTED, "a callback may not call the driver");
}

void runCallback(CUhostFn function, void* data) {
  inCallback = true;
  function(data);
  inCallback = false;
}

extern "C" {

CUresult cuInit(unsigned flags) {
  return entry<CUresult>(
      [&] {
        require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        if (settings.init_error) fail(static_cast<int>(settings.init_error));
        if (settings.devices == 0) fail(CUDA_ERROR_NO_DEVICE);
        initialized = true;
      },
      __func__);
}

CUresult cuDriverGetVersion(int* version) {
  return entry<CUresult>([&] { out(version) = settings.driver_version; }, __func__);
}

CUresult cuDeviceGetCount(int* count) {
  return driverCall([&] { out(count) = settings.devices; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return driverCall([&] { out(device) = ofDevice(ordinal).device(); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return driverCall(
      [&] { std::snprintf(&out(name), length, "Emulated GPU %d", ofDevice(device).device()); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice device) {
  return driverCall([&] {
    ofDevice(device);
    out(value) = attribute(which);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return driverCall([&] {
    ofDevice(device);
    out(bytes) = settings.memory_limit;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return driverCall([&] {
    out(context) = ofDevice(device).handle();
    ++ofDevice(device).retains;
    ++counters.live_contexts;
  });
}

// The last release frees everything on hardware. Here, what was leaked is still counted.
CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return driverCall([&] {
    Context& context = ofDevice(device);
    require(context.retains > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    --counters.live_contexts;
    if (--context.retains > 0) return;
    drain(context);
    context.error = CUDA_SUCCESS;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return driverCall([&] { push(context); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return driverCall([&] {
    require(stack.depth > 0, CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    if (context) *context = stack.top()->handle();
    --stack.depth;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return driverCall([&] {
    if (stack.depth > 0) --stack.depth;
    if (context) push(context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return driverCall([&] { out(context) = stack.top() ? stack.top()->handle() : nullptr; });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return driverCall([&] {
    if (!stack.top()) fail(CUDA_ERROR_INVALID_CONTEXT);
    out(device) = stack.top()->device();
  });
}

CUresult cuCtxSynchronize() {
  return driverCall([&] {
    Context& context = currentContext();
    for (const auto& stream : context.streams) {
      if (stream->capture) forbidIfCapturing(*stream);
    }
    ++counters.synchronizations;
    drain(context);
    context.check();
  });
}

}  // extern "C"
}  // namespace emulator
