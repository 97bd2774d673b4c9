#include <algorithm>

#include "tests/cuda/emulator/libraries/cudnn.h"

namespace emulator::dnn {
namespace {

Dtype dtypeOf(cudnnDataType_t type) {
  switch (type) {
    case CUDNN_DATA_HALF: return Dtype::Float16;
    case CUDNN_DATA_BFLOAT16: return Dtype::BFloat16;
    case CUDNN_DATA_FLOAT: return Dtype::Float32;
    case CUDNN_DATA_DOUBLE: return Dtype::Float64;
    default: violate(kUnsupported, "type %d is not emulated", type);
  }
}

bool allAtLeast(const int* values, int count, int least) {
  return values && std::all_of(values, values + count, [&](int value) { return value >= least; });
}

View sized(cudnnDataType_t type, int rank, const int* sizes) {
  require(rank >= 3 && rank <= CUDNN_DIM_MAX, kUnsupported, "the rank must be from 3 to 8");
  require(allAtLeast(sizes, rank, 1), kBadParameter, "a size is not positive");
  return {nullptr, dtypeOf(type), {sizes, sizes + rank}};
}

View withinLimit(View view) {
  if (view.bytes() / bytesOf(view.dtype) > INT32_MAX) fail(kUnsupported);
  return view;
}

View packed(cudnnTensorFormat_t format, cudnnDataType_t type, int rank, const int* sizes) {
  require(format == CUDNN_TENSOR_NCHW || format == CUDNN_TENSOR_NHWC, kUnsupported,
          "this format is not emulated");
  View view = sized(type, rank, sizes);
  view.strides.resize(rank);
  int64_t stride = 1;
  const auto place = [&](int axis) {
    view.strides[axis] = stride;
    stride *= sizes[axis];
  };
  if (format == CUDNN_TENSOR_NHWC) place(1);
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (axis != 1 || format == CUDNN_TENSOR_NCHW) place(axis);
  }
  return withinLimit(view);
}

}  // namespace

Handles<cudnnHandle_t, Handle> handles("cuDNN handle", counters.live_handles, kBadParameter);
Handles<cudnnTensorDescriptor_t, View> tensors("tensor", counters.live_descriptors, kBadParameter);
Handles<cudnnFilterDescriptor_t, View> filters("filter", counters.live_descriptors, kBadParameter);
Handles<cudnnConvolutionDescriptor_t, Convolution> convolutions("convolution",
                                                                counters.live_descriptors,
                                                                kBadParameter);
Handles<cudnnActivationDescriptor_t, Activation> activations("activation",
                                                             counters.live_descriptors,
                                                             kBadParameter);

extern "C" {

size_t cudnnGetVersion() { return CUDNN_VERSION; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  switch (status) {
    case CUDNN_STATUS_SUCCESS: return "CUDNN_STATUS_SUCCESS";
    case CUDNN_STATUS_NOT_INITIALIZED: return "CUDNN_STATUS_NOT_INITIALIZED";
    case CUDNN_STATUS_BAD_PARAM: return "CUDNN_STATUS_BAD_PARAM";
    case CUDNN_STATUS_NOT_SUPPORTED: return "CUDNN_STATUS_NOT_SUPPORTED";
    case CUDNN_STATUS_EXECUTION_FAILED: return "CUDNN_STATUS_EXECUTION_FAILED";
    default: return "CUDNN_STATUS_INTERNAL_ERROR";
  }
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return call([&] {
    if (settings.cudnn_declines == 2) fail(CUDNN_STATUS_NOT_INITIALIZED);
    Context& context = contextForHandle(CUDNN_STATUS_NOT_INITIALIZED);
    *handle = handles.add(std::make_shared<Handle>(Handle{&context}));
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return call([&] {
    handles.remove(handle);
    ++counters.synchronizations;
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return call([&] { handles[handle].stream = stream; });
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  return call([&] { *tensor = tensors.add(); });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  return call([&] { tensors.remove(tensor); });
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int sizes[], const int strides[]) {
  return call([&] {
    View view = sized(type, rank, sizes);
    require(allAtLeast(strides, rank, 1), kBadParameter, "a stride is not positive");
    view.strides.assign(strides, strides + rank);
    tensors[tensor] = withinLimit(view);
  });
}

cudnnStatus_t cudnnSetTensorNdDescriptorEx(cudnnTensorDescriptor_t tensor,
                                           cudnnTensorFormat_t format, cudnnDataType_t type,
                                           int rank, const int sizes[]) {
  return call([&] { tensors[tensor] = packed(format, type, rank, sizes); });
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filter) {
  return call([&] { *filter = filters.add(); });
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) {
  return call([&] { filters.remove(filter); });
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int sizes[]) {
  return call([&] { filters[filter] = packed(format, type, rank, sizes); });
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* convolution) {
  return call([&] { *convolution = convolutions.add(); });
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convolution) {
  return call([&] { convolutions.remove(convolution); });
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t convolution, int rank,
                                              const int padding[], const int stride[],
                                              const int dilation[], cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  return call([&] {
    require(rank >= 0 && allAtLeast(padding, rank, 0) && allAtLeast(stride, rank, 1) &&
                allAtLeast(dilation, rank, 1),
            kBadParameter, "padding is negative, or a stride or dilation is not positive");
    Convolution& to = convolutions[convolution];
    to.padding.assign(padding, padding + rank);
    to.stride.assign(stride, stride + rank);
    to.dilation.assign(dilation, dilation + rank);
    to.flipsFilter = mode == CUDNN_CONVOLUTION;
    to.compute = dtypeOf(compute);
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution, int groups) {
  return call([&] {
    require(groups > 0, kBadParameter, "the count is not positive");
    convolutions[convolution].groups = groups;
  });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution,
                                          cudnnMathType_t math) {
  return call([&] { convolutions[convolution].math = math; });
}

cudnnStatus_t cudnnCreateActivationDescriptor(cudnnActivationDescriptor_t* activation) {
  return call([&] { *activation = activations.add(); });
}

cudnnStatus_t cudnnDestroyActivationDescriptor(cudnnActivationDescriptor_t activation) {
  return call([&] { activations.remove(activation); });
}

cudnnStatus_t cudnnSetActivationDescriptor(cudnnActivationDescriptor_t activation,
                                           cudnnActivationMode_t mode, cudnnNanPropagation_t nan,
                                           double /*ceiling*/) {
  return call([&] { activations[activation] = {mode, nan == CUDNN_PROPAGATE_NAN}; });
}

}  // extern "C"
}  // namespace emulator::dnn
