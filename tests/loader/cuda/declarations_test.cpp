// Holds the loader's own declarations against NVIDIA's headers. It only has to compile.
#include <cublasLt.h>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cudnn.h>
#include <cufft.h>

#include <type_traits>

#include "loader/cuda/cudnn_api.h"
#include "loader/cuda/driver_api.h"
#include "loader/cuda/vendor_api.h"

// NOLINTBEGIN(bugprone-macro-parentheses, misc-redundant-expression)
namespace aotc::loader::cuda {
namespace {

template <typename T>
using Pointee = std::remove_cv_t<std::remove_pointer_t<T>>;

/// Whether the two are passed alike, and point to things of one size.
template <typename Ours, typename Theirs>
constexpr bool agree() {
  if constexpr (std::is_same_v<Ours, Theirs>) {
    return true;
  } else if constexpr (std::is_void_v<Pointee<Ours>>) {
    return std::is_pointer_v<Theirs> || std::is_same_v<Theirs, CUdeviceptr>;
  } else if constexpr (std::is_pointer_v<Ours>) {
    return std::is_pointer_v<Theirs> && agree<Pointee<Ours>, Pointee<Theirs>>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_class_v<Ours> == std::is_class_v<Theirs> &&
           std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs> &&
           !std::is_pointer_v<Theirs>;
  }
}

template <typename Ours, typename Theirs>
constexpr bool kSameSignature = false;
template <typename R, typename... Ours, typename S, typename... Theirs>
constexpr bool kSameSignature<R (*)(Ours...), S (*)(Theirs...)> =
    agree<R, S>() && (agree<Ours, Theirs>() && ...);

static_assert(!kSameSignature<int (*)(int), CUresult (*)(size_t)>);
static_assert(!kSameSignature<int (*)(int*), CUresult (*)(size_t*)>);
static_assert(!kSameSignature<int (*)(void**), CUresult (*)(int*)>);

// cuda.h makes many names macros for their latest versions, so these expand none.
template <typename Function>
using Declared = Function*;
#define AOTC_CHECK(name, version, parameters)                                       \
  static_assert(kSameSignature<Declared<int parameters>, PFN_##name##_v##version>); \
  static_assert((version) <= kDriverVersion);
AOTC_CUDA_DRIVER_FUNCTIONS(AOTC_CHECK)
#undef AOTC_CHECK
static_assert(kSameSignature<decltype(DriverApi::cuInit), PFN_cuInit_v2000>);
static_assert(
    kSameSignature<decltype(DriverApi::cuDriverGetVersion), PFN_cuDriverGetVersion_v2020>);
static_assert(
    kSameSignature<decltype(DriverApi::cuGetProcAddress_v2), PFN_cuGetProcAddress_v12000>);

#define AOTC_CHECK(name, parameters) \
  static_assert(kSameSignature<Declared<int parameters>, decltype(&::name)>);
AOTC_CUBLASLT_FUNCTIONS(AOTC_CHECK)
AOTC_CUDNN_FUNCTIONS(AOTC_CHECK)
AOTC_CUFFT_FUNCTIONS(AOTC_CHECK)
#undef AOTC_CHECK
static_assert(
    kSameSignature<decltype(lt::Api::cublasLtGetStatusName), decltype(&cublasLtGetStatusName)>);
static_assert(
    kSameSignature<decltype(dnn::Api::cudnnGetErrorString), decltype(&cudnnGetErrorString)>);
static_assert(kSameSignature<decltype(lt::Api::cublasLtGetVersion), decltype(&cublasLtGetVersion)>);
static_assert(kSameSignature<decltype(dnn::Api::cudnnGetVersion), decltype(&cudnnGetVersion)>);

#define AOTC_SAME_PLACE(Ours, Theirs, field) \
  static_assert(offsetof(Ours, field) == offsetof(Theirs, field))
AOTC_SAME_PLACE(lt::HeuristicResult, cublasLtMatmulHeuristicResult_t, algo);
AOTC_SAME_PLACE(lt::HeuristicResult, cublasLtMatmulHeuristicResult_t, workspaceSize);
AOTC_SAME_PLACE(lt::HeuristicResult, cublasLtMatmulHeuristicResult_t, state);

#define AOTC_SAME(ours, theirs) static_assert(int64_t{ours} == int64_t{theirs})
AOTC_SAME(kSuccess, CUDA_SUCCESS);
AOTC_SAME(kSuccess, CUBLAS_STATUS_SUCCESS);
AOTC_SAME(kSuccess, CUDNN_STATUS_SUCCESS);
AOTC_SAME(kErrorOutOfMemory, CUDA_ERROR_OUT_OF_MEMORY);
AOTC_SAME(kErrorStubLibrary, CUDA_ERROR_STUB_LIBRARY);
AOTC_SAME(kErrorNoDevice, CUDA_ERROR_NO_DEVICE);
AOTC_SAME(kErrorNotReady, CUDA_ERROR_NOT_READY);
AOTC_SAME(kProcAddressLegacyStream, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
AOTC_SAME(kAttributeMultiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
AOTC_SAME(kAttributeL2Bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
AOTC_SAME(kAttributeCapabilityMajor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
AOTC_SAME(kAttributeCapabilityMinor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
AOTC_SAME(kStreamDefault, CU_STREAM_DEFAULT);
AOTC_SAME(kStreamNonBlocking, CU_STREAM_NON_BLOCKING);
AOTC_SAME(kEventDefault, CU_EVENT_DEFAULT);
AOTC_SAME(kEventDisableTiming, CU_EVENT_DISABLE_TIMING);
AOTC_SAME(kCaptureModeRelaxed, CU_STREAM_CAPTURE_MODE_RELAXED);
AOTC_SAME(kCaptureStatusNone, CU_STREAM_CAPTURE_STATUS_NONE);
AOTC_SAME(kCaptureStatusActive, CU_STREAM_CAPTURE_STATUS_ACTIVE);
AOTC_SAME(kUserObjectNoDestructorSync, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
AOTC_SAME(kGraphUserObjectMove, CU_GRAPH_USER_OBJECT_MOVE);

AOTC_SAME(lt::kAllocFailed, CUBLAS_STATUS_ALLOC_FAILED);
AOTC_SAME(lt::kInvalidValue, CUBLAS_STATUS_INVALID_VALUE);
AOTC_SAME(lt::kNotSupported, CUBLAS_STATUS_NOT_SUPPORTED);
AOTC_SAME(lt::kFloat32, CUDA_R_32F);
AOTC_SAME(lt::kFloat64, CUDA_R_64F);
AOTC_SAME(lt::kFloat16, CUDA_R_16F);
AOTC_SAME(lt::kBFloat16, CUDA_R_16BF);
AOTC_SAME(lt::kInt8, CUDA_R_8I);
AOTC_SAME(lt::kInt32, CUDA_R_32I);
AOTC_SAME(lt::kFloat8E4M3, CUDA_R_8F_E4M3);
AOTC_SAME(lt::kArchMismatch, CUBLAS_STATUS_ARCH_MISMATCH);
AOTC_SAME(lt::kEpilogueGelu, CUBLASLT_EPILOGUE_GELU);
AOTC_SAME(lt::kEpilogueGelu | lt::kEpilogueBias, CUBLASLT_EPILOGUE_GELU_BIAS);
AOTC_SAME(lt::kComputeInt32, CUBLAS_COMPUTE_32I);
AOTC_SAME(lt::kCompute32, CUBLAS_COMPUTE_32F);
AOTC_SAME(lt::kCompute64, CUBLAS_COMPUTE_64F);
AOTC_SAME(lt::kComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32);
AOTC_SAME(lt::kDescTransA, CUBLASLT_MATMUL_DESC_TRANSA);
AOTC_SAME(lt::kDescTransB, CUBLASLT_MATMUL_DESC_TRANSB);
AOTC_SAME(lt::kDescEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE);
AOTC_SAME(lt::kDescBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
AOTC_SAME(lt::kOpN, CUBLAS_OP_N);
AOTC_SAME(lt::kOpT, CUBLAS_OP_T);
AOTC_SAME(lt::kEpilogueRelu, CUBLASLT_EPILOGUE_RELU);
AOTC_SAME(lt::kEpilogueBias, CUBLASLT_EPILOGUE_BIAS);
AOTC_SAME(lt::kLayoutBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
AOTC_SAME(lt::kLayoutBatchOffset, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
AOTC_SAME(lt::kPreferMaxWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
AOTC_SAME(lt::kPreferReductionMask, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
AOTC_SAME(lt::kPreferAlignmentA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
AOTC_SAME(lt::kPreferAlignmentB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
AOTC_SAME(lt::kPreferAlignmentC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
AOTC_SAME(lt::kPreferAlignmentD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
AOTC_SAME(lt::kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);

#define AOTC_CHECK(name, value, theirs) AOTC_SAME(dnn::name, theirs);
AOTC_CUDNN_CONSTANTS(AOTC_CHECK)
#undef AOTC_CHECK
#define AOTC_CHECK(name, Type, code, theirs) AOTC_SAME(code, CUDNN_TYPE_##theirs);
AOTC_CUDNN_TYPES(AOTC_CHECK)
#undef AOTC_CHECK
#define AOTC_CHECK(name, type, code, theirs) AOTC_SAME(code, CUDNN_ATTR_##theirs);
AOTC_CUDNN_ATTRIBUTES(AOTC_CHECK)
#undef AOTC_CHECK

AOTC_SAME(kSuccess, CUFFT_SUCCESS);
AOTC_SAME(fft::kAllocFailed, CUFFT_ALLOC_FAILED);
AOTC_SAME(fft::kInvalidValue, CUFFT_INVALID_VALUE);
AOTC_SAME(fft::kInvalidSize, CUFFT_INVALID_SIZE);
AOTC_SAME(fft::kNotImplemented, CUFFT_NOT_IMPLEMENTED);
AOTC_SAME(fft::kNotSupported, CUFFT_NOT_SUPPORTED);
AOTC_SAME(fft::kR2C, CUFFT_R2C);
AOTC_SAME(fft::kC2R, CUFFT_C2R);
AOTC_SAME(fft::kC2C, CUFFT_C2C);
AOTC_SAME(fft::kD2Z, CUFFT_D2Z);
AOTC_SAME(fft::kZ2D, CUFFT_Z2D);
AOTC_SAME(fft::kZ2Z, CUFFT_Z2Z);
AOTC_SAME(fft::kForward, CUFFT_FORWARD);
AOTC_SAME(fft::kInverse, CUFFT_INVERSE);

}  // namespace
}  // namespace aotc::loader::cuda
// NOLINTEND(bugprone-macro-parentheses, misc-redundant-expression)
