#include "triton_backend/cuda_driver.h"

#include <aotc/tensor.h>
#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

namespace aotc::triton::cuda {
namespace {

/// The loader opens the same library.
void* library() {
  static void* const handle = [] {
    const char* named = secure_getenv("AOTC_CUDA_DRIVER");
    void* opened = dlopen(named != nullptr && *named != '\0' ? named : "libcuda.so.1", RTLD_NOW);
    if (opened == nullptr) throw Error(AOTC_DEVICE, dlerror());
    return opened;
  }();
  return handle;
}

/// A function of the driver's API, as CUDA 12.0 has it.
template <typename... Parameters>
class Function {
 public:
  explicit Function(const char* name) : name_(name) {
    constexpr int kVersion = 12000;
    constexpr uint64_t kLegacyStream = 1;
    using Resolve = int (*)(const char*, void**, int, uint64_t, int*);
    void* address = nullptr;
    if (auto resolve = reinterpret_cast<Resolve>(dlsym(library(), "cuGetProcAddress_v2"))) {
      int found = 0;
      resolve(name, &address, kVersion, kLegacyStream, &found);
    }
    if (address == nullptr) throw Error(AOTC_DEVICE, "the NVIDIA driver lacks " + name_);
    unchecked = reinterpret_cast<decltype(unchecked)>(address);
  }

  void operator()(Parameters... arguments) const {
    constexpr int kOutOfMemory = 2;
    if (const int result = unchecked(arguments...); result != 0) {
      throw Error(result == kOutOfMemory ? AOTC_OUT_OF_MEMORY : AOTC_DEVICE,
                  name_ + " failed with CUDA error " + std::to_string(result));
    }
  }

  int (*unchecked)(Parameters...);

 private:
  std::string name_;
};

struct Driver {
  Driver() { init(0); }

  /// The primary context, which Triton and the loader use too. It is kept until the process ends.
  void* context(int gpu) {
    const std::lock_guard lock(mutex);
    void*& found = contexts[gpu];
    if (found == nullptr) retainContext(&found, gpu);
    return found;
  }

  Function<unsigned> init{"cuInit"};
  Function<void**, int> retainContext{"cuDevicePrimaryCtxRetain"};
  Function<void*> pushContext{"cuCtxPushCurrent"};
  Function<void**> popContext{"cuCtxPopCurrent"};
  Function<std::byte**, size_t> allocate{"cuMemAlloc"};
  Function<std::byte*> free{"cuMemFree"};
  Function<void*, const void*, size_t> copy{"cuMemcpy"};
  Function<void*> synchronize{"cuStreamSynchronize"};
  std::mutex mutex;
  std::map<int, void*> contexts;
};

Driver& driver() {
  static Driver opened;
  return opened;
}

class CurrentContext {
 public:
  explicit CurrentContext(int gpu) { driver().pushContext(driver().context(gpu)); }
  CurrentContext(const CurrentContext&) = delete;
  ~CurrentContext() {
    void* popped = nullptr;
    driver().popContext.unchecked(&popped);
  }
};

}  // namespace

std::shared_ptr<std::byte> allocate(int gpu, size_t bytes) {
  const CurrentContext current(gpu);
  std::byte* memory = nullptr;
  driver().allocate(&memory, bytes);
  return {memory, [context = driver().context(gpu)](std::byte* unused) {
            if (driver().pushContext.unchecked(context) != 0) return;
            driver().free.unchecked(unused);
            void* popped = nullptr;
            driver().popContext.unchecked(&popped);
          }};
}

void copy(int gpu, void* to, const void* from, size_t bytes) {
  const CurrentContext current(gpu);
  driver().copy(to, from, bytes);
  driver().synchronize(nullptr);
}

}  // namespace aotc::triton::cuda
