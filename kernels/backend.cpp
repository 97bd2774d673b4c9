#include "kernels/backend.h"

#include <fmt/format.h>

#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"

namespace aotc::kernels {

std::string toolchainOf(const Device& device) {
  return device.kind == lowering::Device::Cuda ? cuda::Assembler(device.architectures).identity()
                                               : "";
}

std::unique_ptr<Backend> makeBackend(const Device& device) {
  if (device.kind == lowering::Device::Cuda)
    return std::make_unique<cuda::CudaBackend>(device.architectures);
  return std::make_unique<CpuBackend>();
}

std::string symbolOf(const Function& function, const std::string& part) {
  return fmt::format("{}.{}.{}", function.name, part, function.target.name);
}

}  // namespace aotc::kernels
