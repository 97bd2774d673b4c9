// The host's side of abi.h and abi_cuda.h: the services that a model's code gets during one call.
#pragma once

#include <exception>
#include <optional>
#include <vector>

#include "loader/cuda/lanes.h"
#include "loader/cuda/products.h"
#include "loader/cuda/trials.h"
#include "loader/foreign/calls.h"

namespace aotc::loader::cuda {

class Call : aotc_abi_call, OperatorSite {
 public:
  /// What has to follow the failure record.
  static constexpr size_t kCounterBytes = AOTC_ABI_CUDA_COUNTERS * sizeof(uint32_t);

  /// All must outlast the call.
  struct Context {
    const Device& device;
    const Kernels& kernels;
    const ForeignOperators& operators;
    ReportPool& reports;
    Products& products;
    const schema::Entry& entry;
    const aotc_run_options& options;
    Lane& lane;
    Queue& queue;
    CallMemory& memory;
    LaunchObserver* observer;
    Trials& trials;
    bool isCapturing;
  };

  explicit Call(const Context& context)
      : aotc_abi_call{}, context_(context), foreign_(context.operators, *this) {}

  /// Records the function's work. `arguments` needs no services. Returns the check that failed, if
  /// one is known to have, and throws what a service threw. An object runs once.
  std::optional<Failure> run(aotc_abi_run function, const aotc_abi_call& arguments,
                             bool checksData);

  /// Tells the observer how long each launch took. The work must be done.
  void reportLaunches() const;

 private:
  struct TimedLaunch {
    int64_t launch;
    int64_t operations;
    int64_t bytes;
    Handle begin;
    Handle end;
    const char* library = nullptr;
  };

  /// In a warm-up, the code's own launches for an attention are held back, to be timed against
  /// cuDNN's.
  struct HeldAttention {
    aotc_abi_attention record;
    Recording launches;
    std::vector<int64_t> kernels;
  };

  static const aotc_abi_host kServices;
  static const aotc_abi_cuda_host kDeviceServices;
  static const aotc_abi_host& observedServices();
  static const aotc_abi_host& steppedServices();

  /// Runs `service(call)`, unless an earlier one has failed, and keeps an exception from unwinding
  /// through generated code.
  template <typename Service>
  static auto guarded(aotc_abi_call* base, const Service& service) noexcept;

  void launch(int64_t kernel, int64_t blocks, const int64_t* parameters);
  void* workspace(size_t bytes);
  void read(void* to, const void* from, size_t bytes);
  template <typename Record>
  const void* useLibrary(const Record& record);
  const void* attend(const aotc_abi_attention& attention);
  void finishAttention();
  Handle recordEvent();
  LaunchObserver& observerWhenDone();
  void setFailure(const Failure& failure);

  aotc_device device() const override { return context_.device.id(); }
  void* stream() const override { return context_.queue.stream(); }
  size_t alignment() const override { return AOTC_ABI_CUDA_ALIGNMENT; }
  void flush() override { context_.queue.flush(); }
  void copy(const aotc_tensor& to, const aotc_tensor& from) override {
    context_.queue.copy(to, from);
  }

  Context context_;
  ForeignCalls foreign_;
  bool checksData_ = false;
  bool hasCounters_ = false;
  /// The latest that has begun, as a position among the entry's.
  int64_t launch_ = -1;
  std::shared_ptr<Report> report_;
  std::vector<TimedLaunch> timed_;
  std::optional<HeldAttention> held_;
  std::optional<Failure> failure_;
  std::exception_ptr exception_;
};

}  // namespace aotc::loader::cuda
