// Entry points by name, and errors by number.
#include <cudaTypedefs.h>

#include <climits>
#include <cstring>

#include "tests/cuda/emulator/driver/context.h"

// The version that CUDA 12.0 had, which the headers no longer declare.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus*, cuuint64_t*,
                                              CUgraph*, const CUgraphNode**, size_t*);

namespace emulator {
namespace {

/// A name has this function's signature for callers that ask for versions in [since, until).
/// Others get null, where the real driver would give them a different function.
struct Entry {
  const char* name;
  int since, until;
  void* function;
};

constexpr int kLatest = INT_MAX;

#define ENTRY(name, since, until) \
  {#name, since, until, reinterpret_cast<void*>(static_cast<PFN_##name##_v##since>(name))}

const Entry kEntries[] = {
    ENTRY(cuCtxGetCurrent, 4000, kLatest),
    ENTRY(cuCtxGetDevice, 2000, 13000),
    ENTRY(cuCtxPopCurrent, 4000, kLatest),
    ENTRY(cuCtxPushCurrent, 4000, kLatest),
    ENTRY(cuCtxSetCurrent, 4000, kLatest),
    ENTRY(cuCtxSynchronize, 2000, 13000),
    ENTRY(cuDeviceGet, 2000, kLatest),
    ENTRY(cuDeviceGetAttribute, 2000, kLatest),
    ENTRY(cuDeviceGetCount, 2000, kLatest),
    ENTRY(cuDeviceGetName, 2000, kLatest),
    ENTRY(cuDevicePrimaryCtxRelease, 11000, kLatest),
    ENTRY(cuDevicePrimaryCtxRetain, 7000, kLatest),
    ENTRY(cuDeviceTotalMem, 3020, kLatest),
    ENTRY(cuDriverGetVersion, 2020, kLatest),
    ENTRY(cuEventCreate, 2000, kLatest),
    ENTRY(cuEventDestroy, 4000, kLatest),
    ENTRY(cuEventElapsedTime, 2000, 12080),
    ENTRY(cuEventQuery, 2000, kLatest),
    ENTRY(cuEventRecord, 2000, kLatest),
    ENTRY(cuEventRecordWithFlags, 11010, kLatest),
    ENTRY(cuEventSynchronize, 2000, kLatest),
    ENTRY(cuFuncSetAttribute, 9000, kLatest),
    ENTRY(cuGetErrorName, 6000, kLatest),
    ENTRY(cuGetErrorString, 6000, kLatest),
    ENTRY(cuGetProcAddress, 12000, kLatest),
    ENTRY(cuGraphDestroy, 10000, kLatest),
    ENTRY(cuGraphExecDestroy, 10000, kLatest),
    ENTRY(cuGraphExecKernelNodeSetParams, 12000, kLatest),
    ENTRY(cuGraphExecUpdate, 12000, kLatest),
    ENTRY(cuGraphGetNodes, 10000, kLatest),
    ENTRY(cuGraphInstantiateWithFlags, 11040, kLatest),
    ENTRY(cuGraphKernelNodeGetParams, 12000, kLatest),
    ENTRY(cuGraphKernelNodeSetParams, 12000, kLatest),
    ENTRY(cuGraphLaunch, 10000, kLatest),
    ENTRY(cuGraphNodeGetType, 10000, kLatest),
    ENTRY(cuGraphRetainUserObject, 11030, kLatest),
    ENTRY(cuGraphUpload, 11010, kLatest),
    ENTRY(cuInit, 2000, kLatest),
    ENTRY(cuLaunchHostFunc, 10000, kLatest),
    ENTRY(cuLaunchKernel, 4000, kLatest),
    ENTRY(cuMemAlloc, 3020, kLatest),
    ENTRY(cuMemAllocAsync, 11020, kLatest),
    ENTRY(cuMemAllocHost, 3020, kLatest),
    ENTRY(cuMemFree, 3020, kLatest),
    ENTRY(cuMemFreeAsync, 11020, kLatest),
    ENTRY(cuMemFreeHost, 2000, kLatest),
    ENTRY(cuMemGetInfo, 3020, kLatest),
    ENTRY(cuMemHostAlloc, 2020, kLatest),
    ENTRY(cuMemHostGetDevicePointer, 3020, kLatest),
    ENTRY(cuMemcpy, 4000, kLatest),
    ENTRY(cuMemcpyAsync, 4000, kLatest),
    ENTRY(cuMemcpyDtoD, 3020, kLatest),
    ENTRY(cuMemcpyDtoDAsync, 3020, kLatest),
    ENTRY(cuMemcpyDtoH, 3020, kLatest),
    ENTRY(cuMemcpyDtoHAsync, 3020, kLatest),
    ENTRY(cuMemcpyHtoD, 3020, kLatest),
    ENTRY(cuMemcpyHtoDAsync, 3020, kLatest),
    ENTRY(cuMemsetD32Async, 3020, kLatest),
    ENTRY(cuMemsetD8, 3020, kLatest),
    ENTRY(cuMemsetD8Async, 3020, kLatest),
    ENTRY(cuModuleGetFunction, 2000, kLatest),
    ENTRY(cuModuleLoadData, 2000, kLatest),
    ENTRY(cuModuleLoadDataEx, 2010, kLatest),
    ENTRY(cuModuleUnload, 2000, kLatest),
    ENTRY(cuPointerGetAttribute, 4000, kLatest),
    ENTRY(cuPointerGetAttributes, 7000, kLatest),
    ENTRY(cuStreamBeginCapture, 10010, kLatest),
    ENTRY(cuStreamCreate, 2000, kLatest),
    ENTRY(cuStreamCreateWithPriority, 5050, kLatest),
    ENTRY(cuStreamDestroy, 4000, kLatest),
    ENTRY(cuStreamEndCapture, 10000, kLatest),
    ENTRY(cuStreamGetCtx, 9020, 12050),
    ENTRY(cuStreamGetId, 12000, kLatest),
    ENTRY(cuStreamIsCapturing, 10000, kLatest),
    ENTRY(cuStreamQuery, 2000, kLatest),
    ENTRY(cuStreamSynchronize, 2000, kLatest),
    ENTRY(cuStreamWaitEvent, 3020, kLatest),
    ENTRY(cuThreadExchangeStreamCaptureMode, 10010, kLatest),
    ENTRY(cuUserObjectCreate, 11030, kLatest),
    ENTRY(cuUserObjectRelease, 11030, kLatest),
    {"cuStreamGetCaptureInfo", 11030, 12030,
     reinterpret_cast<void*>(PFN_cuStreamGetCaptureInfo_v11030{cuStreamGetCaptureInfo_v2})},
};

struct Description {
  CUresult error;
  const char* name;
  const char* text;
};

#define DESCRIBE(error, text) {error, #error, text}

constexpr Description kErrors[] = {
    DESCRIBE(CUDA_SUCCESS, "no error"),
    DESCRIBE(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    DESCRIBE(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    DESCRIBE(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    DESCRIBE(CUDA_ERROR_STUB_LIBRARY, "CUDA driver is a stub library"),
    DESCRIBE(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    DESCRIBE(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    DESCRIBE(CUDA_ERROR_INVALID_IMAGE, "device kernel image is invalid"),
    DESCRIBE(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    DESCRIBE(CUDA_ERROR_NO_BINARY_FOR_GPU,
             "no kernel image is available for execution on the device"),
    DESCRIBE(CUDA_ERROR_INVALID_PTX, "a PTX JIT compilation failed"),
    DESCRIBE(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is too new for this driver"),
    DESCRIBE(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    DESCRIBE(CUDA_ERROR_ILLEGAL_STATE, "not possible in the present state"),
    DESCRIBE(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    DESCRIBE(CUDA_ERROR_NOT_READY, "device not ready"),
    DESCRIBE(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered"),
    DESCRIBE(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    DESCRIBE(CUDA_ERROR_ILLEGAL_INSTRUCTION, "an illegal instruction was encountered"),
    DESCRIBE(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    DESCRIBE(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure"),
    DESCRIBE(CUDA_ERROR_NOT_PERMITTED, "operation not permitted"),
    DESCRIBE(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
    DESCRIBE(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the kernel and user drivers do not match"),
    DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
             "operation not permitted when stream is capturing"),
    DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error invalidated the capture"),
    DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge"),
    DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream"),
    DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a dependency on uncaptured work"),
    DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would depend on a capture"),
    DESCRIBE(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture"),
    DESCRIBE(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture"),
    DESCRIBE(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, "the graph cannot be updated"),
};

CUresult describe(CUresult error, const char* Description::* field, const char** result) {
  *result = nullptr;
  for (const Description& description : kErrors) {
    if (description.error == error) *result = description.*field;
  }
  return *result ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

extern "C" {

CUresult cuGetErrorName(CUresult error, const char** name) {
  return describe(error, &Description::name, name);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return describe(error, &Description::text, text);
}

CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* status) {
  return entry<CUresult>(
      [&] {
        out(function) = nullptr;
        if (version > settings.driver_version) fail(CUDA_ERROR_INVALID_VALUE);
        require(flags <= CU_GET_PROC_ADDRESS_LEGACY_STREAM, CUDA_ERROR_NOT_SUPPORTED,
                "the per-thread forms are not emulated");
        for (const Entry& known : kEntries) {
          if (std::strcmp(known.name, name) == 0 && version >= known.since &&
              version < known.until) {
            *function = known.function;
          }
        }
        if (status) {
          *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
        }
      },
      __func__);
}

}  // extern "C"
}  // namespace emulator
