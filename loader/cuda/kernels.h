// A model's kernels, loaded onto a device.
#pragma once

#include <string>
#include <vector>

#include "loader/cuda/device.h"
#include "loader/cuda/log.h"
#include "loader/format/abi_cuda.h"

namespace aotc::loader::cuda {

struct Kernel {
  std::string name;
  void* function;
  size_t parameterCount;
  unsigned threads;
};

class Kernels {
 public:
  /// A kernel's parameters take at most 4096 bytes.
  static constexpr size_t kMaxParameters = 512;

  /// Takes each module's best cubin, or with a warning its PTX, if there is none that the driver
  /// accepts. It keeps no reference to `code`. Throws Error.
  Kernels(const Device& device, const aotc_abi_cuda_code& code, const Log& log);

  /// Throws Error if there is no such kernel.
  const Kernel& at(int64_t index) const;
  /// Such as "sm_90", or "ptx" if the driver compiled any of the code.
  const std::string& target() const { return target_; }

 private:
  Handle load(const Device& device, const aotc_abi_cuda_module& module, const Log& log);

  std::vector<Handle> modules_;
  std::vector<Kernel> kernels_;
  std::string target_;
};

}  // namespace aotc::loader::cuda
