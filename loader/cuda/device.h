// A GPU, and the driver's objects on it.
#pragma once

#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "loader/cuda/driver_api.h"
#include "loader/include/aotc/aotc.h"

namespace aotc::loader::cuda {

class Device;

/// Destroys a handle, on any thread, and keeps its context alive until then.
struct Destroy {
  void operator()(void* handle) const noexcept;

  std::shared_ptr<const Device> device;
  int (*function)(void* handle) = nullptr;
};
using Handle = std::unique_ptr<void, Destroy>;
using SharedEvent = std::shared_ptr<void>;

/// Shares the primary context with the CUDA runtime, and so with PyTorch. Any thread may use it.
/// Functions throw Error. They need a Scope, as does all else in this folder unless it says not.
class Device : public DriverApi, public std::enable_shared_from_this<Device> {
 public:
  /// Opens the driver. A negative ordinal means the thread's current device, or else the first.
  explicit Device(int ordinal);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  /// Makes the context current. It also lets this thread allocate and wait while a stream is being
  /// captured, by any thread, which would otherwise ruin that capture.
  class Scope {
   public:
    explicit Scope(const Device& device);
    /// For destructors, which may run after the driver has shut down.
    Scope(const Device& device, std::nothrow_t) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    bool isEntered() const { return result_ == kSuccess; }

   private:
    const Device& device_;
    int result_;
    int captureMode_ = kCaptureModeRelaxed;
  };

  aotc_device id() const { return {AOTC_CUDA, ordinal_}; }
  /// Such as 90, for sm_90.
  int architecture() const { return architecture_; }
  int driverVersion() const { return driverVersion_; }
  /// Such as "cuda:0 (NVIDIA H100, sm_90)".
  const std::string& description() const { return description_; }
  /// Equal for GPUs that run alike, such as "NVIDIA H100 (sm_90, 132 multiprocessors)".
  const std::string& model() const { return model_; }
  int attribute(int which) const;

  /// `action` completes "cannot ...".
  void check(int result, std::string_view action) const {
    if (result != kSuccess) fail(result, action);
  }
  [[noreturn]] void fail(int result, std::string_view action) const;
  /// Such as "out of memory (CUDA_ERROR_OUT_OF_MEMORY)".
  std::string explain(int result) const;

  Handle own(void* handle, int (*destroy)(void*)) const {
    return {handle, {shared_from_this(), destroy}};
  }
  Handle makeStream(unsigned flags) const;
  Handle makeEvent(unsigned flags) const;
  void wait(void* stream) const { check(cuStreamSynchronize(stream), "finish the GPU's work"); }

 private:
  void openDriver();
  void choose(int ordinal);

  int driverVersion_ = 0;
  int ordinal_ = 0;
  int handle_ = 0;
  int architecture_ = 0;
  std::string description_ = "the GPU";
  std::string model_;
  void* context_ = nullptr;
};

}  // namespace aotc::loader::cuda
