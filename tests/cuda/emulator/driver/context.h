// Each device has its primary context, and no other.
#pragma once

#include <cuda.h>

#include <array>
#include <memory>
#include <vector>

#include "tests/cuda/emulator/state.h"

namespace emulator {

struct Stream;

struct Context {
  int retains = 0;
  /// Of a fault on the device. Every later call that uses the context returns it.
  CUresult error = CUDA_SUCCESS;
  std::shared_ptr<Stream> legacy;
  /// Including those that were destroyed with work still to do.
  std::vector<std::shared_ptr<Stream>> streams;

  int device() const;
  CUcontext handle() { return reinterpret_cast<CUcontext>(this); }
  /// Fails if the context was released, or has a sticky error.
  void check() const;
};

extern std::array<Context, 16>& contexts;

/// This thread's, checked.
Context& currentContext();

/// The most that a block can have, by opting in, on the device that is being emulated.
int sharedMemoryLimit();

/// Fails before cuInit, and inside a callback.
void checkCallable();

void runCallback(CUhostFn function, void* data);

/// Runs the body of an entry point of the driver.
template <class Body>
CUresult driverCall(const Body& body, const char* name = __builtin_FUNCTION()) {
  return entry<CUresult>(
      [&] {
        checkCallable();
        body();
      },
      name);
}

/// Where to store a result.
template <class T>
T& out(T* pointer) {
  require(pointer != nullptr, CUDA_ERROR_INVALID_VALUE, "the pointer for a result is null");
  return *pointer;
}

}  // namespace emulator
