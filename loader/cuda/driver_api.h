// The part of NVIDIA's driver API that the loader uses, as of CUDA 12.0, so that it builds without
// the toolkit. Handles and device addresses are `void*`, and enums are `int`.
// tests/loader/cuda/declarations_test.cpp holds all of it against the toolkit's headers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace aotc::loader::cuda {

/// Of the oldest driver that will do, and of the functions' signatures.
constexpr int kDriverVersion = 12000;

constexpr int kSuccess = 0;
constexpr int kErrorOutOfMemory = 2;
constexpr int kErrorStubLibrary = 34;
constexpr int kErrorNoDevice = 100;
constexpr int kErrorNotReady = 600;

constexpr uint64_t kProcAddressLegacyStream = 1;
constexpr int kAttributeMultiprocessors = 16;
constexpr int kAttributeL2Bytes = 38;
constexpr int kAttributeCapabilityMajor = 75;
constexpr int kAttributeCapabilityMinor = 76;
constexpr unsigned kStreamDefault = 0;
constexpr unsigned kStreamNonBlocking = 1;
constexpr unsigned kEventDefault = 0;
constexpr unsigned kEventDisableTiming = 2;
constexpr int kCaptureModeRelaxed = 2;
constexpr int kCaptureStatusNone = 0;
constexpr int kCaptureStatusActive = 1;
constexpr unsigned kUserObjectNoDestructorSync = 1;
constexpr unsigned kGraphUserObjectMove = 1;

struct GraphUpdateResult {
  int result;
  void* errorNode;
  void* errorFromNode;
};

/// X(name, the version of its signature, its parameters). Each returns a CUresult.
// clang-format off
#define AOTC_CUDA_DRIVER_FUNCTIONS(X) \
  X(cuGetErrorName, 6000, (int error, const char** name)) \
  X(cuGetErrorString, 6000, (int error, const char** text)) \
  X(cuDeviceGet, 2000, (int* device, int ordinal)) \
  X(cuDeviceGetCount, 2000, (int* count)) \
  X(cuDeviceGetName, 2000, (char* name, int length, int device)) \
  X(cuDeviceGetAttribute, 2000, (int* value, int attribute, int device)) \
  X(cuDevicePrimaryCtxRetain, 7000, (void** context, int device)) \
  X(cuDevicePrimaryCtxRelease, 11000, (int device)) \
  X(cuCtxPushCurrent, 4000, (void* context)) \
  X(cuCtxPopCurrent, 4000, (void** context)) \
  X(cuCtxGetDevice, 2000, (int* device)) \
  X(cuThreadExchangeStreamCaptureMode, 10010, (int* mode)) \
  X(cuModuleLoadData, 2000, (void** module, const void* image)) \
  X(cuModuleUnload, 2000, (void* module)) \
  X(cuModuleGetFunction, 2000, (void** function, void* module, const char* name)) \
  X(cuLaunchKernel, 4000, (void* function, unsigned gridX, unsigned gridY, unsigned gridZ, \
                           unsigned blockX, unsigned blockY, unsigned blockZ, \
                           unsigned sharedBytes, void* stream, void** parameters, void** extra)) \
  X(cuMemAlloc, 3020, (void** address, size_t bytes)) \
  X(cuMemFree, 3020, (void* address)) \
  X(cuMemHostAlloc, 2020, (void** address, size_t bytes, unsigned flags)) \
  X(cuMemFreeHost, 2000, (void* address)) \
  X(cuMemcpyHtoDAsync, 3020, (void* to, const void* from, size_t bytes, void* stream)) \
  X(cuMemcpyDtoHAsync, 3020, (void* to, const void* from, size_t bytes, void* stream)) \
  X(cuMemcpyDtoDAsync, 3020, (void* to, const void* from, size_t bytes, void* stream)) \
  X(cuMemsetD8Async, 3020, (void* to, unsigned char value, size_t bytes, void* stream)) \
  X(cuStreamCreate, 2000, (void** stream, unsigned flags)) \
  X(cuStreamDestroy, 4000, (void* stream)) \
  X(cuStreamSynchronize, 2000, (void* stream)) \
  X(cuStreamWaitEvent, 3020, (void* stream, void* event, unsigned flags)) \
  X(cuStreamGetId, 12000, (void* stream, uint64_t* id)) \
  X(cuStreamGetCaptureInfo, 11030, (void* stream, int* status, uint64_t* id, void** graph, \
                                    void* const** dependencies, size_t* dependencyCount)) \
  X(cuStreamBeginCapture, 10010, (void* stream, int mode)) \
  X(cuStreamEndCapture, 10000, (void* stream, void** graph)) \
  X(cuEventCreate, 2000, (void** event, unsigned flags)) \
  X(cuEventDestroy, 4000, (void* event)) \
  X(cuEventRecord, 2000, (void* event, void* stream)) \
  X(cuEventQuery, 2000, (void* event)) \
  X(cuEventSynchronize, 2000, (void* event)) \
  X(cuEventElapsedTime, 2000, (float* milliseconds, void* start, void* end)) \
  X(cuGraphInstantiateWithFlags, 11040, (void** executable, void* graph, uint64_t flags)) \
  X(cuGraphExecUpdate, 12000, (void* executable, void* graph, GraphUpdateResult* result)) \
  X(cuGraphLaunch, 10000, (void* executable, void* stream)) \
  X(cuGraphExecDestroy, 10000, (void* executable)) \
  X(cuGraphDestroy, 10000, (void* graph)) \
  X(cuUserObjectCreate, 11030, (void** object, void* pointer, void (*destroy)(void*), \
                                unsigned references, unsigned flags)) \
  X(cuUserObjectRelease, 11030, (void* object, unsigned references)) \
  X(cuGraphRetainUserObject, 11030, (void* graph, void* object, unsigned references, \
                                     unsigned flags))
// clang-format on

struct DriverApi {
  /// These three are found with dlsym, and the others through the third.
  int (*cuInit)(unsigned flags);
  int (*cuDriverGetVersion)(int* version);
  int (*cuGetProcAddress_v2)(const char* name, void** function, int version, uint64_t flags,
                             int* found);

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define AOTC_DECLARE(name, version, parameters) int(*name) parameters;
  AOTC_CUDA_DRIVER_FUNCTIONS(AOTC_DECLARE)
#undef AOTC_DECLARE
};

}  // namespace aotc::loader::cuda
