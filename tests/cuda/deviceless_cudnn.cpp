// The real cuDNN, which REAL_CUDNN names, made to plan for an H100 that is not there. It runs
// nothing, and says on stderr how many engines each graph has.
#include <cudnn.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <map>

namespace {

constexpr char kH100[] = R"({
  "deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0,
  "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132,
  "warpSize": 32, "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
  "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048, "maxCtasPerSM": 32, "regsPerBlock": 65536,
  "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152,
  "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "l2CacheSize": 52428800, "totalGlobalMem": 85000000000, "smClockRateKHz": 1980000,
  "memClockRateKHz": 2619000})";

void* realFunction(const char* name) {
  static void* const library = dlopen(std::getenv("REAL_CUDNN"), RTLD_NOW);
  return dlsym(library, name);
}

#define REAL(name) reinterpret_cast<decltype(&(name))>(realFunction(#name))

std::map<void*, cudnnBackendDescriptorType_t> kinds;

void* describeDevice() {
  void* device = nullptr;
  cudnnBackendCreateDescriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device);
  cudnnBackendSetAttribute(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                           sizeof(kH100), kH100);
  REAL(cudnnBackendFinalize)(device);
  return device;
}

}  // namespace

size_t cudnnGetVersion() { return REAL(cudnnGetVersion)(); }
const char* cudnnGetErrorString(cudnnStatus_t status) { return REAL(cudnnGetErrorString)(status); }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(&kinds);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t /*handle*/) { return CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t /*handle*/, cudaStream_t /*stream*/) {
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t /*handle*/, void* /*plan*/, void* /*pack*/) {
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           void** descriptor) {
  const cudnnStatus_t status = REAL(cudnnBackendCreateDescriptor)(descriptorType, descriptor);
  kinds[*descriptor] = descriptorType;
  return status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(void* descriptor) {
  return REAL(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(void* descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* arrayOfElements) {
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  return REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, arrayOfElements);
}

cudnnStatus_t cudnnBackendGetAttribute(void* const descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t requestedElementCount, int64_t* count,
                                       void* arrayOfElements) {
  const cudnnStatus_t status = REAL(cudnnBackendGetAttribute)(
      descriptor, name, type, requestedElementCount, count, arrayOfElements);
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    std::fprintf(stderr, "engines: %d\n", static_cast<int>(*count));
  }
  return status;
}

cudnnStatus_t cudnnBackendFinalize(void* descriptor) {
  static void* const device = describeDevice();
  const bool isPlan = kinds[descriptor] == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
  if (isPlan || kinds[descriptor] == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    cudnnBackendSetAttribute(
        descriptor,
        isPlan ? CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP : CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<const void*>(&device));
  }
  return REAL(cudnnBackendFinalize)(descriptor);
}
