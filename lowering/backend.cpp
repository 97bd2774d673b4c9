#include "lowering/backend.h"

#include "lowering/cpu/backend.h"
#include "lowering/cuda/backend.h"

namespace aotc::lowering {

const Backend& backendFor(Device device) {
  static const CpuBackend kCpu;
  static const CudaBackend kCuda(kCpu);
  if (device == Device::Cuda) return kCuda;
  return kCpu;
}

}  // namespace aotc::lowering
