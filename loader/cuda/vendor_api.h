// The parts of cuBLASLt 12 and 13, of cuDNN 9 and of cuFFT 11 and 12 that the loader uses, declared
// and checked as in driver_api.h.
#pragma once

#include <cstddef>
#include <cstdint>

namespace aotc::loader::cuda {

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define AOTC_DECLARE(name, parameters) int(*name) parameters;

namespace lt {

constexpr int kAllocFailed = 3;
constexpr int kInvalidValue = 7;
constexpr int kArchMismatch = 8;
constexpr int kNotSupported = 15;

constexpr int kFloat32 = 0;
constexpr int kFloat64 = 1;
constexpr int kFloat16 = 2;
constexpr int kInt8 = 3;
constexpr int kInt32 = 10;
constexpr int kBFloat16 = 14;
constexpr int kFloat8E4M3 = 28;
constexpr int kCompute32 = 68;
constexpr int kCompute64 = 70;
constexpr int kComputeInt32 = 72;
constexpr int kComputeTf32 = 77;

constexpr int kDescTransA = 3;
constexpr int kDescTransB = 4;
constexpr int kDescEpilogue = 7;
constexpr int kDescBiasPointer = 8;
constexpr int32_t kOpN = 0;
constexpr int32_t kOpT = 1;
constexpr uint32_t kEpilogueBias = 4;
constexpr uint32_t kEpilogueGelu = 32;

constexpr int kLayoutBatchCount = 5;
constexpr int kLayoutBatchOffset = 6;

constexpr int kPreferMaxWorkspace = 1;
constexpr int kPreferReductionMask = 3;
constexpr int kPreferAlignmentA = 5;
constexpr int kPreferAlignmentB = 6;
constexpr int kPreferAlignmentC = 7;
constexpr int kPreferAlignmentD = 8;
constexpr uint32_t kReduceInComputeType = 2;

struct Algorithm {
  uint64_t data[8];
};

struct HeuristicResult {
  Algorithm algo;
  size_t workspaceSize;
  int state;
  float wavesCount;
  int reserved[4];
};

// clang-format off
#define AOTC_CUBLASLT_FUNCTIONS(X) \
  X(cublasLtCreate, (void** handle)) \
  X(cublasLtDestroy, (void* handle)) \
  X(cublasLtMatmulDescCreate, (void** operation, int computeType, int scaleType)) \
  X(cublasLtMatmulDescDestroy, (void* operation)) \
  X(cublasLtMatmulDescSetAttribute, (void* operation, int name, const void* value, size_t bytes)) \
  X(cublasLtMatrixLayoutCreate, (void** layout, int type, uint64_t rows, uint64_t columns, \
                                 int64_t leading)) \
  X(cublasLtMatrixLayoutDestroy, (void* layout)) \
  X(cublasLtMatrixLayoutSetAttribute, (void* layout, int name, const void* value, size_t bytes)) \
  X(cublasLtMatmulPreferenceCreate, (void** preference)) \
  X(cublasLtMatmulPreferenceDestroy, (void* preference)) \
  X(cublasLtMatmulPreferenceSetAttribute, (void* preference, int name, const void* value, \
                                           size_t bytes)) \
  X(cublasLtMatmulAlgoGetHeuristic, (void* handle, void* operation, void* a, void* b, void* c, \
                                     void* d, void* preference, int wanted, \
                                     lt::HeuristicResult* results, int* found)) \
  X(cublasLtMatmul, (void* handle, void* operation, const void* alpha, const void* a, \
                     void* aLayout, const void* b, void* bLayout, const void* beta, \
                     const void* c, void* cLayout, void* d, void* dLayout, \
                     const lt::Algorithm* algorithm, void* workspace, size_t workspaceBytes, \
                     void* stream))
// clang-format on

struct Api {
  const char* (*cublasLtGetStatusName)(int status);
  AOTC_CUBLASLT_FUNCTIONS(AOTC_DECLARE)
};

}  // namespace lt

namespace dnn {

/// A status's thousands are its category.
constexpr int kBadParam = 2000;
constexpr int kNotSupported = 3000;
constexpr int kSublibraryUnavailable = 3009;
constexpr int kHostAllocationFailed = 4003;
constexpr int kDeviceAllocationFailed = 4004;

constexpr int kFloat32 = 0;
constexpr int kFloat64 = 1;
constexpr int kFloat16 = 2;
constexpr int kBFloat16 = 9;
constexpr int kDefaultMath = 0;
constexpr int kTensorOpMath = 1;
constexpr int kFmaMath = 3;
constexpr int kChannelsLast = 1;
constexpr int kCrossCorrelation = 1;
constexpr int kRelu = 1;
constexpr int kIdentity = 5;
constexpr int kPropagateNan = 1;

constexpr int kImplicitGemm = 0;
constexpr int kImplicitPrecompGemm = 1;
constexpr int kGemm = 2;
constexpr int kAlgorithmCount = 8;

struct Performance {
  int algo;
  int status;
  float time;
  size_t memory;
  int determinism;
  int mathType;
  int reserved[3];
};

// clang-format off
#define AOTC_CUDNN_FUNCTIONS(X) \
  X(cudnnCreate, (void** handle)) \
  X(cudnnDestroy, (void* handle)) \
  X(cudnnSetStream, (void* handle, void* stream)) \
  X(cudnnCreateTensorDescriptor, (void** tensor)) \
  X(cudnnDestroyTensorDescriptor, (void* tensor)) \
  X(cudnnSetTensorNdDescriptor, (void* tensor, int type, int rank, const int* sizes, \
                                 const int* strides)) \
  X(cudnnCreateFilterDescriptor, (void** filter)) \
  X(cudnnDestroyFilterDescriptor, (void* filter)) \
  X(cudnnSetFilterNdDescriptor, (void* filter, int type, int format, int rank, const int* sizes)) \
  X(cudnnCreateConvolutionDescriptor, (void** convolution)) \
  X(cudnnDestroyConvolutionDescriptor, (void* convolution)) \
  X(cudnnSetConvolutionNdDescriptor, (void* convolution, int rank, const int* padding, \
                                      const int* stride, const int* dilation, int mode, \
                                      int computeType)) \
  X(cudnnSetConvolutionGroupCount, (void* convolution, int groups)) \
  X(cudnnSetConvolutionMathType, (void* convolution, int math)) \
  X(cudnnCreateActivationDescriptor, (void** activation)) \
  X(cudnnDestroyActivationDescriptor, (void* activation)) \
  X(cudnnSetActivationDescriptor, (void* activation, int mode, int nan, double coefficient)) \
  X(cudnnGetConvolutionForwardAlgorithm_v7, (void* handle, void* x, void* w, void* convolution, \
                                             void* y, int wanted, int* found, \
                                             dnn::Performance* results)) \
  X(cudnnGetConvolutionForwardWorkspaceSize, (void* handle, void* x, void* w, void* convolution, \
                                              void* y, int algorithm, size_t* bytes)) \
  X(cudnnConvolutionForward, (void* handle, const void* alpha, void* xTensor, const void* x, \
                              void* filter, const void* w, void* convolution, int algorithm, \
                              void* workspace, size_t workspaceBytes, const void* beta, \
                              void* yTensor, void* y)) \
  X(cudnnConvolutionBiasActivationForward, \
    (void* handle, const void* alpha, void* xTensor, const void* x, void* filter, const void* w, \
     void* convolution, int algorithm, void* workspace, size_t workspaceBytes, \
     const void* zAlpha, void* zTensor, const void* z, void* biasTensor, const void* bias, \
     void* activation, void* yTensor, void* y)) \
  X(cudnnAddTensor, (void* handle, const void* alpha, void* xTensor, const void* x, \
                     const void* beta, void* yTensor, void* y)) \
  X(cudnnActivationForward, (void* handle, void* activation, const void* alpha, void* xTensor, \
                             const void* x, const void* beta, void* yTensor, void* y))
// clang-format on

struct Api {
  const char* (*cudnnGetErrorString)(int status);
  AOTC_CUDNN_FUNCTIONS(AOTC_DECLARE)
};

}  // namespace dnn

namespace fft {

constexpr int kAllocFailed = 2;
constexpr int kInvalidValue = 4;
constexpr int kInvalidSize = 8;
constexpr int kNotImplemented = 14;
constexpr int kNotSupported = 16;

constexpr int kR2C = 0x2a;
constexpr int kC2R = 0x2c;
constexpr int kC2C = 0x29;
constexpr int kD2Z = 0x6a;
constexpr int kZ2D = 0x6c;
constexpr int kZ2Z = 0x69;
constexpr int kForward = -1;
constexpr int kInverse = 1;

using Size = long long;  // NOLINT(google-runtime-int): as cuFFT has it.

// clang-format off
#define AOTC_CUFFT_FUNCTIONS(X) \
  X(cufftCreate, (int* plan)) \
  X(cufftDestroy, (int plan)) \
  X(cufftSetAutoAllocation, (int plan, int allocates)) \
  X(cufftMakePlanMany64, (int plan, int rank, fft::Size* lengths, fft::Size* inputSizes, \
                          fft::Size inputStride, fft::Size inputDistance, fft::Size* outputSizes, \
                          fft::Size outputStride, fft::Size outputDistance, int type, \
                          fft::Size batch, size_t* workspaceBytes)) \
  X(cufftSetWorkArea, (int plan, void* workspace)) \
  X(cufftSetStream, (int plan, void* stream)) \
  X(cufftExecC2C, (int plan, void* input, void* output, int direction)) \
  X(cufftExecR2C, (int plan, void* input, void* output)) \
  X(cufftExecC2R, (int plan, void* input, void* output)) \
  X(cufftExecZ2Z, (int plan, void* input, void* output, int direction)) \
  X(cufftExecD2Z, (int plan, void* input, void* output)) \
  X(cufftExecZ2D, (int plan, void* input, void* output))
// clang-format on

struct Api {
  AOTC_CUFFT_FUNCTIONS(AOTC_DECLARE)
};

}  // namespace fft

#undef AOTC_DECLARE

}  // namespace aotc::loader::cuda
