// cuDNN's handles and descriptors. Dimensions are in the order N, C, space, whatever the layout.
#pragma once

#include <cudnn.h>

#include "tests/cuda/emulator/handles.h"
#include "tests/cuda/emulator/libraries/library.h"

namespace emulator::dnn {

constexpr int kBadParameter = CUDNN_STATUS_BAD_PARAM;
constexpr int kUnsupported = CUDNN_STATUS_NOT_SUPPORTED;

struct Handle {
  Context* context;
  CUstream stream = nullptr;
};

struct Convolution {
  std::vector<int> padding, stride, dilation;
  bool flipsFilter = false;
  Dtype compute = Dtype::Float32;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

struct Activation {
  cudnnActivationMode_t mode = CUDNN_ACTIVATION_SIGMOID;
  bool keepsNan = false;
};

extern Handles<cudnnHandle_t, Handle> handles;
extern Handles<cudnnTensorDescriptor_t, View> tensors;
extern Handles<cudnnFilterDescriptor_t, View> filters;
extern Handles<cudnnConvolutionDescriptor_t, Convolution> convolutions;
extern Handles<cudnnActivationDescriptor_t, Activation> activations;

template <class Body>
cudnnStatus_t call(const Body& body, const char* name = __builtin_FUNCTION()) {
  return entry<cudnnStatus_t>(body, name);
}

}  // namespace emulator::dnn
