// The parts of cuBLASLt 12 and 13 and of cuFFT 11 and 12 that the loader uses, declared and checked
// as in driver_api.h.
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
constexpr uint32_t kEpilogueRelu = 2;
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
  size_t (*cublasLtGetVersion)();
  const char* (*cublasLtGetStatusName)(int status);
  AOTC_CUBLASLT_FUNCTIONS(AOTC_DECLARE)
};

}  // namespace lt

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
