// Matmul and convolution: the record that is offered to a library, and the kernel that takes the
// same record if none will do the work.
#pragma once

#include "kernels/codegen/emitter.h"
#include "kernels/cuda/record.h"

namespace aotc::kernels::cuda {

struct ProductCall {
  /// The offset of its service in `aotc_abi_cuda_host`, unless no library has its dtype.
  std::optional<size_t> service;
  /// Emits, on the host, the record.
  std::function<Record(Emitter&)> record;
  /// Equal names stand for equal kernels.
  DeviceKernel kernel;
  Sym blocks;
};

/// For a product whose method is a library. Keeps a reference to it.
ProductCall planCall(const lowering::ProductKernel& product);

}  // namespace aotc::kernels::cuda
