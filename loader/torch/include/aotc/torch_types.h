// Between DLPack's descriptions and libtorch's, for <aotc/torch.h> and the plug-in.
#ifndef AOTC_TORCH_TYPES_H
#define AOTC_TORCH_TYPES_H

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <aotc/operator.h>

#include <functional>
#include <utility>

namespace aotc::detail {

struct TorchDType {
  at::ScalarType type;
  uint8_t code;
};

inline constexpr TorchDType kTorchDTypes[] = {{at::kFloat, AOTC_FLOAT},
                                              {at::kLong, AOTC_INT},
                                              {at::kHalf, AOTC_FLOAT},
                                              {at::kBFloat16, AOTC_BFLOAT},
                                              {at::kBool, AOTC_BOOL},
                                              {at::kDouble, AOTC_FLOAT},
                                              {at::kInt, AOTC_INT},
                                              {at::kShort, AOTC_INT},
                                              {at::kChar, AOTC_INT},
                                              {at::kByte, AOTC_UINT},
                                              {at::kUInt16, AOTC_UINT},
                                              {at::kUInt32, AOTC_UINT},
                                              {at::kUInt64, AOTC_UINT},
                                              {at::kComplexHalf, AOTC_COMPLEX},
                                              {at::kComplexFloat, AOTC_COMPLEX},
                                              {at::kComplexDouble, AOTC_COMPLEX}};

inline constexpr int32_t kDLPackCuda = 2;

inline at::ScalarType toTorch(aotc_dtype dtype) {
  for (const auto& [type, code] : kTorchDTypes) {
    if (code == dtype.code && 8 * c10::elementSize(type) == dtype.bits) return type;
  }
  TORCH_CHECK(false, "torch has no dtype of the code ", +dtype.code, " and ", +dtype.bits, " bits");
}

inline aotc_dtype fromTorch(at::ScalarType wanted) {
  for (const auto& [type, code] : kTorchDTypes) {
    if (type == wanted) return {code, static_cast<uint8_t>(8 * c10::elementSize(type)), 1};
  }
  TORCH_CHECK(false, "aotc does not support the dtype ", wanted);
}

inline c10::Device toTorch(aotc_device device) {
  if (device.type != kDLPackCuda) return c10::kCPU;
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(device.id)};
}

/// It points into `tensor`.
inline aotc_tensor fromTorch(const at::Tensor& tensor) {
  TORCH_CHECK(
      tensor.defined() && tensor.layout() == at::kStrided && (tensor.is_cpu() || tensor.is_cuda()),
      "aotc takes only strided tensors, on the CPU or on CUDA");
  return {const_cast<void*>(tensor.const_data_ptr()),
          tensor.is_cpu() ? aotc_device{AOTC_CPU, 0}
                          : aotc_device{kDLPackCuda, tensor.device().index()},
          static_cast<int32_t>(tensor.dim()),
          fromTorch(tensor.scalar_type()),
          tensor.sizes().data(),
          tensor.strides().data(),
          0};
}

/// `release`, if it is set, is called when torch is done with the memory.
inline at::Tensor viewInTorch(const aotc_tensor& tensor, std::function<void(void*)> release) {
  const auto rank = static_cast<size_t>(tensor.ndim);
  const c10::Device device = toTorch(tensor.device);
  return at::for_blob(tensor.data, {tensor.shape, rank})
      .strides(at::IntArrayRef(tensor.strides, rank))
      .deleter(std::move(release))
      .options(at::TensorOptions(toTorch(tensor.dtype)).device(device))
      .target_device(device)
      .make_tensor();
}

}  // namespace aotc::detail

#endif
