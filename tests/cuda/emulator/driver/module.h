#pragma once

#include <string>

#include "tests/cuda/emulator/driver/stream.h"
#include "tests/cuda/emulator/ptx/program.h"

namespace emulator {

struct KernelCall {
  CUDA_KERNEL_NODE_PARAMS described;
  ptx::Launch launch;
  /// What `described.kernelParams` points to. These point into `launch`.
  std::vector<void*> parameters;
};

/// Checks the limits of a launch in `context`, and copies its parameters.
Node kernelNode(const CUDA_KERNEL_NODE_PARAMS& described, const Context& context);

/// The kernels of a cubin. Fails if it is not for the device that is being emulated.
std::vector<std::string> kernelsInCubin(const void* image);

}  // namespace emulator
