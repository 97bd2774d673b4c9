#include "loader/cuda/call.h"

#include <chrono>
#include <cstring>
#include <utility>

#include "loader/names.h"
#include "loader/runtime/stop.h"

namespace aotc::loader::cuda {
namespace {

/// A longer recording, as of a long loop, is not worth its memory, nor keeping the device waiting.
constexpr size_t kMostSteps = 8192;

}  // namespace

template <typename Service>
auto Call::guarded(aotc_abi_call* base, const Service& service) noexcept {
  Call& call = *static_cast<Call*>(base);
  try {
    if (call.failed == 0) return service(call);
  } catch (...) {
    call.failed = 1;
    call.exception_ = std::current_exception();
  }
  return decltype(service(call))();
}

const aotc_abi_host Call::kServices = {
    .struct_bytes = sizeof(aotc_abi_host),
    .parallel_for = [](aotc_abi_call* /*base*/, aotc_abi_task task, const void* closure,
                       int64_t count) { task(closure, 0, count); },
    .arena =
        [](aotc_abi_call* base, int64_t bytes) {
          return guarded(base, [&](Call& call) { return call.context_.memory.scratch(bytes); });
        },
    .output =
        [](aotc_abi_call* base, int64_t index, const int64_t* shape) {
          return guarded(base,
                         [&](Call& call) { return call.context_.lane.frame.output(index, shape); });
        },
    .allocate =
        [](aotc_abi_call* base, int64_t bytes) {
          return guarded(base, [&](Call& call) { return call.context_.memory.scratch(bytes); });
        },
    .release =
        [](aotc_abi_call* base, void* memory) {
          guarded(base, [&](Call& call) { call.context_.memory.release(memory); });
        },
    .fail =
        [](aotc_abi_call* base, int64_t site, int64_t first, int64_t second) {
          guarded(base, [&](Call& call) { call.setFailure({site, first, second}); });
        },
    // The device is not done with an input when the code is.
    .done_with_input = [](aotc_abi_call* /*base*/, int64_t /*index*/) {},
    .begin_launch =
        [](aotc_abi_call* base, int64_t launch, int64_t /*operations*/, int64_t /*bytes*/) {
          guarded(base, [&](Call& call) {
            call.launch_ = launch;
            checkStop(call.context_.options);
          });
        },
    .end_launch =
        [](aotc_abi_call* base, const void* /*result*/, const int64_t* /*sizes*/) {
          guarded(base, [](Call& call) { call.finishAttention(); });
        },
    .call_operator =
        [](aotc_abi_call* base, int64_t index, int64_t* words) {
          return guarded(base, [&](Call& call) -> const void* {
            return call.foreign_.callOperator(*base, index, words) ? base : nullptr;
          });
        },
    .release_result =
        [](aotc_abi_call* base, void* memory) {
          guarded(base, [&](Call& call) { call.foreign_.releaseResult(*base, memory); });
        },
};

const aotc_abi_cuda_host Call::kDeviceServices = {
    .struct_bytes = sizeof(aotc_abi_cuda_host),
    .launch =
        [](aotc_abi_call* base, int64_t kernel, int64_t blocks, const int64_t* parameters) {
          guarded(base, [&](Call& call) { call.launch(kernel, blocks, parameters); });
        },
    .read = [](aotc_abi_call* base, void* to, const void* from,
               int64_t bytes) { guarded(base, [&](Call& call) { call.read(to, from, bytes); }); },
    .matmul =
        [](aotc_abi_call* base, const aotc_abi_matmul* matmul) {
          // The record of older code ends there.
          aotc_abi_matmul whole{};
          std::memcpy(&whole, matmul, offsetof(aotc_abi_matmul, activation));
          return guarded(base, [&](Call& call) { return call.useLibrary(whole); });
        },
    .convolve =
        [](aotc_abi_call* base, const aotc_abi_convolution* convolution) {
          return guarded(base, [&](Call& call) { return call.useLibrary(*convolution); });
        },
    .fourier =
        [](aotc_abi_call* base, const aotc_abi_fourier* fourier) {
          return guarded(base, [&](Call& call) { return call.useLibrary(*fourier); });
        },
    .extended_matmul =
        [](aotc_abi_call* base, const aotc_abi_matmul* matmul) {
          return guarded(base, [&](Call& call) { return call.useLibrary(*matmul); });
        },
    .attend =
        [](aotc_abi_call* base, const aotc_abi_attention* attention) {
          return guarded(base, [&](Call& call) { return call.attend(*attention); });
        },
    .workspace =
        [](aotc_abi_call* base, int64_t bytes) {
          return guarded(base, [&](Call& call) { return call.workspace(bytes); });
        },
};

const aotc_abi_host& Call::observedServices() {
  static const aotc_abi_host services = [] {
    aotc_abi_host all = kServices;
    all.begin_launch = [](aotc_abi_call* base, int64_t launch, int64_t operations, int64_t bytes) {
      kServices.begin_launch(base, launch, operations, bytes);
      guarded(base, [&](Call& call) {
        call.timed_.push_back({launch, operations, bytes, call.recordEvent()});
      });
    };
    all.end_launch = [](aotc_abi_call* base, const void* /*result*/, const int64_t* /*sizes*/) {
      guarded(base, [](Call& call) { call.timed_.back().end = call.recordEvent(); });
    };
    return all;
  }();
  return services;
}

const aotc_abi_host& Call::steppedServices() {
  static const aotc_abi_host services = [] {
    aotc_abi_host all = kServices;
    all.begin_launch = [](aotc_abi_call* base, int64_t launch, int64_t operations, int64_t bytes) {
      kServices.begin_launch(base, launch, operations, bytes);
      static_cast<Call*>(base)->context_.observer->beginLaunch(launch, operations, bytes);
    };
    all.end_launch = [](aotc_abi_call* base, const void* result, const int64_t* sizes) {
      guarded(base, [&](Call& call) { call.observerWhenDone().endLaunch(result, sizes); });
    };
    all.call_operator = [](aotc_abi_call* base, int64_t index, int64_t* words) {
      const void* done = kServices.call_operator(base, index, words);
      guarded(base, [&](Call& call) { call.observerWhenDone().calledOperator(index, words); });
      return done;
    };
    return all;
  }();
  return services;
}

LaunchObserver& Call::observerWhenDone() {
  flush();
  context_.queue.wait();
  return *context_.observer;
}

std::optional<Failure> Call::run(aotc_abi_run function, const aotc_abi_call& arguments,
                                 bool checksData) {
  static_cast<aotc_abi_call&>(*this) = arguments;
  host = &kServices;
  if (context_.observer != nullptr)
    host = context_.observer->readsResults() ? &steppedServices() : &observedServices();
  cuda = &kDeviceServices;
  checksData_ = checksData;
  const int32_t status = function(this);
  if (exception_) std::rethrow_exception(exception_);
  if (status != 0 && !failure_) throw Error(Code::Internal, "the model's code failed silently");
  return failure_;
}

void Call::launch(int64_t kernel, int64_t blocks, const int64_t* parameters) {
  if (held_) {
    held_->kernels.push_back(kernel);
    return held_->launches.addLaunch(context_.kernels.at(kernel), blocks, parameters);
  }
  Recording& recording = context_.queue.recording();
  recording.addLaunch(context_.kernels.at(kernel), blocks, parameters);
  if (recording.size() >= kMostSteps) flush();
}

void* Call::workspace(size_t bytes) {
  if (bytes != 0 && !std::exchange(hasCounters_, true)) {
    const Device& device = context_.device;
    device.check(device.cuMemsetD8Async(cuda_failure + 1, 0, kCounterBytes, stream()),
                 "start the call");
  }
  return context_.memory.workspace(bytes);
}

void Call::read(void* to, const void* from, size_t bytes) {
  if (bytes > sizeof(Report::value) || context_.isCapturing) {
    throw Error(Code::Internal, "the model's code cannot read ", bytes, " bytes from the device");
  }
  const Device& device = context_.device;
  if (!report_) report_ = context_.reports.take();
  const auto fetch = [&](void* target, const void* source, size_t size) {
    device.check(device.cuMemcpyDtoHAsync(target, source, size, stream()), "read a value");
  };
  flush();
  fetch(&report_->value, from, bytes);
  if (checksData_) fetch(&report_->failure, cuda_failure, sizeof(*cuda_failure));
  context_.queue.wait();
  std::memcpy(to, &report_->value, bytes);
  const aotc_abi_cuda_failure& found = report_->failure;
  if (found.failed != 0) setFailure({found.site, found.first, found.second});
}

template <typename Record>
const void* Call::useLibrary(const Record& record) {
  const auto [assignment, hasRun] = context_.lane.planner->find(record, context_.trials);
  const Plan* plan = assignment.plan.get();
  // Attention is at home in the model's own kernel.
  if (plan != nullptr || !std::is_same_v<Record, aotc_abi_attention>) {
    context_.products.note(context_.entry, launch_, assignment);
  }
  if (plan != nullptr && !timed_.empty()) timed_.back().library = assignment.library;
  if (plan == nullptr || hasRun) return plan;
  Operands operands = operandsOf(record);
  operands.workspace = context_.memory.workspace(plan->workspaceBytes());
  Recording& recording = context_.queue.recording();
  recording.addPlan(*plan, operands);
  if (recording.size() >= kMostSteps) flush();
  return plan;
}

const void* Call::attend(const aotc_abi_attention& attention) {
  if (!context_.trials.warms() || context_.observer != nullptr ||
      context_.lane.planner->isSettled(attention)) {
    return useLibrary(attention);
  }
  held_ = {attention};
  return nullptr;
}

void Call::finishAttention() {
  if (!held_) return;
  const HeldAttention held = *std::exchange(held_, std::nullopt);
  context_.trials.setOwnLaunches(&held.launches);
  const void* isDone = useLibrary(held.record);
  context_.trials.setOwnLaunches(nullptr);
  for (size_t i = 0; isDone == nullptr && i < held.kernels.size(); ++i) {
    const std::span<const int64_t> words = held.launches.argumentsOf(i);
    launch(held.kernels[i], words[0], words.data() + 1);
  }
}

Handle Call::recordEvent() {
  Handle event = context_.device.makeEvent(kEventDefault);
  context_.queue.recording().addEvent(event.get());
  return event;
}

void Call::setFailure(const Failure& failure) {
  failed = 1;
  failure_ = failure;
}

void Call::reportLaunches() const {
  const Device& device = context_.device;
  const auto between = [&](const Handle& first, const Handle& second) {
    float time = 0;
    device.check(device.cuEventElapsedTime(&time, first.get(), second.get()), "time a kernel");
    return std::chrono::round<std::chrono::nanoseconds>(
        std::chrono::duration<double, std::milli>(time));
  };
  for (const TimedLaunch& timed : timed_) {
    context_.observer->timedLaunch(timed.launch, timed.operations, timed.bytes,
                                   between(timed.begin, timed_.back().end),
                                   between(timed.begin, timed.end), timed.library);
  }
}

}  // namespace aotc::loader::cuda
