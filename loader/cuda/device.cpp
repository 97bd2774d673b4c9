#include "loader/cuda/device.h"

#include <array>

#include "loader/cuda/shared_object.h"
#include "loader/names.h"

namespace aotc::loader::cuda {
namespace {

constexpr int kOldestArchitecture = 80;

SharedObject findDriver() {
  try {
    return {"AOTC_CUDA_DRIVER", std::array{"libcuda.so.1"}};
  } catch (const Error& error) {
    throw Error(Code::Device, "the artifact is for CUDA, and there is no NVIDIA driver (",
                error.what(), "); install one, or export the model with --device cpu");
  }
}

std::string versionText(int version) { return concat(version / 1000, ".", version % 1000 / 10); }

}  // namespace

void Destroy::operator()(void* handle) const noexcept {
  const Device::Scope scope(*device, std::nothrow);
  if (scope.isEntered()) function(handle);
}

Device::Device(int ordinal) : DriverApi{} {
  openDriver();
  choose(ordinal);
  check(cuDevicePrimaryCtxRetain(&context_, handle_), "open a context");
}

Device::~Device() { cuDevicePrimaryCtxRelease(handle_); }

void Device::openDriver() {
  const SharedObject library = findDriver();
  library.require("cuInit", cuInit);
  library.require("cuDriverGetVersion", cuDriverGetVersion);
  const int started = cuInit(0);
  if (started == kErrorStubLibrary) {
    throw Error(Code::Device, library.path(), " is the CUDA toolkit's stub, not a driver; install ",
                "NVIDIA's driver, and keep the toolkit's stubs folder off the library path");
  }
  if (started == kErrorNoDevice) {
    throw Error(Code::Device, "the NVIDIA driver finds no GPU; check CUDA_VISIBLE_DEVICES");
  }
  if (cuDriverGetVersion(&driverVersion_) == kSuccess && driverVersion_ < kDriverVersion) {
    throw Error(Code::Device, "the NVIDIA driver is too old: it supports CUDA ",
                versionText(driverVersion_), ", and aotc needs ", versionText(kDriverVersion),
                "; upgrade it to release 525 or later");
  }
  if (started != kSuccess) {
    library.find("cuGetErrorName", cuGetErrorName);
    library.find("cuGetErrorString", cuGetErrorString);
    throw Error(Code::Device, "cannot start the NVIDIA driver: ", explain(started));
  }

  library.require("cuGetProcAddress_v2", cuGetProcAddress_v2);
  const auto resolve = [&](const char* name) {
    void* function = nullptr;
    int found = 0;
    cuGetProcAddress_v2(name, &function, kDriverVersion, kProcAddressLegacyStream, &found);
    if (function == nullptr) throw Error(Code::Device, library.path(), " has no function ", name);
    return function;
  };
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define AOTC_RESOLVE(name, ...) name = reinterpret_cast<decltype(name)>(resolve(#name));
  AOTC_CUDA_DRIVER_FUNCTIONS(AOTC_RESOLVE)
#undef AOTC_RESOLVE
}

void Device::choose(int ordinal) {
  int count = 0;
  check(cuDeviceGetCount(&count), "count the devices");
  if (ordinal >= count) {
    throw Error(Code::Device, "there is no device cuda:", ordinal, "; this process sees ", count,
                count == 1 ? " GPU" : " GPUs");
  }
  // A device's handle is its ordinal.
  if (ordinal < 0 && cuCtxGetDevice(&ordinal) != kSuccess) ordinal = 0;
  ordinal_ = ordinal;
  check(cuDeviceGet(&handle_, ordinal), "find the device");

  std::array<char, 256> name{};
  check(cuDeviceGetName(name.data(), name.size() - 1, handle_), "query the device");
  architecture_ = 10 * attribute(kAttributeCapabilityMajor) + attribute(kAttributeCapabilityMinor);
  model_ = concat(name.data(), " (sm_", architecture_, ", ", attribute(kAttributeMultiprocessors),
                  " multiprocessors)");
  description_ = concat("cuda:", ordinal, " (", name.data(), ", sm_", architecture_, ")");
  if (architecture_ < kOldestArchitecture) {
    throw Error(Code::Incompatible, "the artifact has no code for ", description_,
                "; aotc needs a GPU of sm_", kOldestArchitecture, " (Ampere) or later");
  }
}

int Device::attribute(int which) const {
  int value = 0;
  check(cuDeviceGetAttribute(&value, which, handle_), "query the device");
  return value;
}

void Device::fail(int result, std::string_view action) const {
  throw Error(result == kErrorOutOfMemory ? Code::OutOfMemory : Code::Device, "cannot ", action,
              " on ", description_, ": ", explain(result));
}

std::string Device::explain(int result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  if (cuGetErrorName != nullptr) cuGetErrorName(result, &name);
  if (cuGetErrorString != nullptr) cuGetErrorString(result, &text);
  if (name == nullptr || text == nullptr) return concat("CUDA error ", result);
  return concat(text, " (", name, ")");
}

Handle Device::makeStream(unsigned flags) const {
  void* stream = nullptr;
  check(cuStreamCreate(&stream, flags), "create a stream");
  return own(stream, cuStreamDestroy);
}

Handle Device::makeEvent(unsigned flags) const {
  void* event = nullptr;
  check(cuEventCreate(&event, flags), "create an event");
  return own(event, cuEventDestroy);
}

Device::Scope::Scope(const Device& device) : Scope(device, std::nothrow) {
  device.check(result_, "enter the context");
}

Device::Scope::Scope(const Device& device, std::nothrow_t) noexcept
    : device_(device), result_(device.cuCtxPushCurrent(device.context_)) {
  if (isEntered()) device_.cuThreadExchangeStreamCaptureMode(&captureMode_);
}

Device::Scope::~Scope() {
  if (!isEntered()) return;
  device_.cuThreadExchangeStreamCaptureMode(&captureMode_);
  void* context = nullptr;
  device_.cuCtxPopCurrent(&context);
}

}  // namespace aotc::loader::cuda
