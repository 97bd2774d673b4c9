#include "loader/cpu/call.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "loader/cpu/host.h"
#include "loader/cpu/stack.h"
#include "loader/cpu/thread_scratch.h"
#include "loader/foreign/calls.h"
#include "loader/names.h"
#include "loader/runtime/stop.h"
#include "loader/runtime/tensor.h"

namespace aotc::loader {

static_assert(kCacheLine % AOTC_ABI_ALIGNMENT == 0);

std::byte* ReusedBlock::reserve(size_t size, BlockCache& cache) {
  if (block_.data() == nullptr || size > block_.size()) {
    block_ = Block();
    block_ = cache.take(size);
  }
  needed_ = size;
  return block_.data();
}

void ReusedBlock::endCall(bool isOverLimit) {
  constexpr size_t kNegligible = size_t{1} << 20;
  constexpr int kPatience = 256;
  const size_t fair = block_.size() > kNegligible ? block_.size() / 4 : 0;
  oversizedCalls_ = needed_ < fair ? oversizedCalls_ + 1 : 0;
  if (oversizedCalls_ > kPatience || (isOverLimit && std::min(needed_, neededBefore_) < fair)) {
    block_ = Block();
    oversizedCalls_ = 0;
  }
  neededBefore_ = std::exchange(needed_, 0);
}

std::byte* Scratch::reserve(ReusedBlock& reused, size_t size) {
  return allocator != nullptr ? allocate(size) : reused.reserve(size, *cache);
}

std::byte* Scratch::allocate(size_t size) {
  if (allocator == nullptr) return allocations.emplace_back(cache->take(size)).data();
  return allocations.emplace_back(borrowBytes(*allocator, size, {AOTC_CPU, 0}, nullptr)).data();
}

bool Call::markFailed() { return std::atomic_ref(failed).exchange(1) == 0; }

template <typename Service>
void* Call::guarded(const Service& service) noexcept {
  try {
    return service();
  } catch (...) {
    if (markFailed()) exception_ = std::current_exception();
    return nullptr;
  }
}

void Call::parallelFor(aotc_abi_task task, const void* closure, int64_t count) {
  if (observer_ != nullptr) observer_->sharesOut(count);
  if (executor_.parallelFor == nullptr || count <= 1)
    return lease_.parallelFor(task, closure, count);
  // The host's threads have stacks and floating-point modes of their own.
  const auto part = [=, this, mode = FloatMode::current()](int64_t begin, int64_t end) {
    const FloatMode::Scope scope(mode);
    if (!callWithRoom([&] { task(closure, begin, end); })) {
      guarded([]() -> void* { throw std::bad_alloc(); });
    }
  };
  const auto callPart = [](const void* wrapped, int64_t begin, int64_t end) {
    (*static_cast<decltype(&part)>(wrapped))(begin, end);
  };
  executor_.parallelFor(executor_.context, callPart, &part, count);
}

// Generated code checks `failed` only after kernels that can fail. Its frames own nothing, so a
// jump over them is safe, and stops the code of every release alike.
void Call::leaveIfStopped() {
  if (stops_ == nullptr) return;
  if (guarded([&]() -> void* { return checkStop(*stops_), this; }) != nullptr) return;
  _longjmp(*exit_, 1);
}

int32_t Call::runStoppably(aotc_abi_run function) {
  std::jmp_buf exit;
  exit_ = &exit;
  if (_setjmp(exit) != 0) return 1;
  return function(this);
}

const aotc_abi_host Call::kServices = {
    .struct_bytes = sizeof(aotc_abi_host),
    .parallel_for =
        [](aotc_abi_call* base, aotc_abi_task task, const void* closure, int64_t count) {
          static_cast<Call*>(base)->parallelFor(task, closure, count);
        },
    .arena =
        [](aotc_abi_call* base, int64_t bytes) {
          Call& call = *static_cast<Call*>(base);
          Scratch& scratch = *call.scratch_;
          return call.guarded([&] { return scratch.reserve(scratch.arena, bytes); });
        },
    .output =
        [](aotc_abi_call* base, int64_t index, const int64_t* shape) {
          Call& call = *static_cast<Call*>(base);
          return call.guarded([&] {
            if (call.caller_ == nullptr) throw Error(Code::Internal, "unexpected output ", index);
            return call.caller_->output(index, shape);
          });
        },
    .allocate =
        [](aotc_abi_call* base, int64_t bytes) {
          Call& call = *static_cast<Call*>(base);
          return call.guarded([&] { return call.scratch_->allocate(bytes); });
        },
    .release =
        [](aotc_abi_call* base, void* memory) {
          std::erase_if(static_cast<Call*>(base)->scratch_->allocations,
                        [memory](const Block& block) { return block.data() == memory; });
        },
    .fail =
        [](aotc_abi_call* base, int64_t site, int64_t first, int64_t second) {
          Call& call = *static_cast<Call*>(base);
          if (call.markFailed()) call.failure_ = {site, first, second};
        },
    .done_with_input =
        [](aotc_abi_call* base, int64_t index) {
          if (Caller* caller = static_cast<Call*>(base)->caller_) caller->doneWithInput(index);
        },
    .call_operator = [](aotc_abi_call* base, int64_t index, int64_t* words) -> const void* {
      Call& call = *static_cast<Call*>(base);
      return call.guarded([&] {
        if (call.foreign_ == nullptr) throw Error(Code::Internal, "unexpected operator ", index);
        return call.foreign_->callOperator(*base, index, words) ? base : nullptr;
      });
    },
    .release_result =
        [](aotc_abi_call* base, void* memory) {
          Call& call = *static_cast<Call*>(base);
          call.guarded([&] {
            call.foreign_->releaseResult(*base, memory);
            return nullptr;
          });
        },
    .thread_scratch =
        [](aotc_abi_call* base, int64_t bytes) {
          return static_cast<Call*>(base)->guarded([&] { return threadScratch(bytes); });
        },
};

const aotc_abi_host& Call::observedServices() {
  static const aotc_abi_host services = [] {
    aotc_abi_host all = kServices;
    all.begin_launch = [](aotc_abi_call* base, int64_t launch, int64_t operations, int64_t bytes) {
      Call& call = *static_cast<Call*>(base);
      call.leaveIfStopped();
      if (call.observer_ != nullptr) call.observer_->beginLaunch(launch, operations, bytes);
    };
    all.end_launch = [](aotc_abi_call* base, const void* result, const int64_t* sizes) {
      if (auto* observer = static_cast<Call*>(base)->observer_) observer->endLaunch(result, sizes);
    };
    all.call_operator = [](aotc_abi_call* base, int64_t index, int64_t* words) {
      Call& call = *static_cast<Call*>(base);
      call.leaveIfStopped();
      const void* done = kServices.call_operator(base, index, words);
      if (done != nullptr && call.observer_ != nullptr)
        call.observer_->calledOperator(index, words);
      return done;
    };
    return all;
  }();
  return services;
}

std::optional<Failure> Call::run(aotc_abi_run function, const aotc_abi_call& arguments,
                                 LaunchObserver* observer, ForeignCalls* foreign,
                                 const aotc_run_options* stops) {
  static_cast<aotc_abi_call&>(*this) = arguments;
  cpu_features = hostFeatures();
  observer_ = observer;
  foreign_ = foreign;
  stops_ = stops != nullptr && canStop(*stops) ? stops : nullptr;
  host = observer != nullptr || stops_ != nullptr ? &observedServices() : &kServices;
  const int32_t status = stops_ != nullptr ? runStoppably(function) : function(this);
  if (exception_) std::rethrow_exception(exception_);
  if (status != 0 && !failure_) throw Error(Code::Internal, "the model's code failed silently");
  return failure_;
}

}  // namespace aotc::loader
