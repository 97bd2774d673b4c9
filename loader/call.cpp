#include "loader/call.h"

#include <atomic>

#include "loader/error.h"
#include "loader/foreign_calls.h"
#include "loader/tensor.h"

namespace aotc::loader {

static_assert(kCacheLine % AOTC_ABI_ALIGNMENT == 0);

std::byte* ReusedBlock::reserve(size_t size, BlockCache& cache) {
  constexpr size_t kNegligible = size_t{1} << 20;
  constexpr int kPatience = 256;
  const bool oversized = block_.size() > kNegligible && size < block_.size() / 4;
  oversizedUses_ = oversized ? oversizedUses_ + 1 : 0;
  if (block_.data() == nullptr || size > block_.size() || oversizedUses_ > kPatience) {
    block_ = Block();
    block_ = cache.take(size);
    oversizedUses_ = 0;
  }
  return block_.data();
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

const aotc_abi_host Call::kServices = {
    .struct_bytes = sizeof(aotc_abi_host),
    .parallel_for =
        [](aotc_abi_call* base, aotc_abi_task task, const void* closure, int64_t count) {
          Call& call = *static_cast<Call*>(base);
          if (call.executor_.parallelFor != nullptr && count > 1) {
            call.executor_.parallelFor(call.executor_.context, task, closure, count);
          } else {
            call.lease_.parallelFor(task, closure, count);
          }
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
};

const aotc_abi_host& Call::observedServices() {
  static const aotc_abi_host services = [] {
    aotc_abi_host all = kServices;
    all.begin_launch = [](aotc_abi_call* base, int64_t launch, int64_t operations, int64_t bytes) {
      static_cast<Call*>(base)->observer_->beginLaunch(launch, operations, bytes);
    };
    all.end_launch = [](aotc_abi_call* base, const void* result, const int64_t* sizes) {
      static_cast<Call*>(base)->observer_->endLaunch(result, sizes);
    };
    all.call_operator = [](aotc_abi_call* base, int64_t index, int64_t* words) {
      const void* done = kServices.call_operator(base, index, words);
      if (done != nullptr) static_cast<Call*>(base)->observer_->calledOperator(index, words);
      return done;
    };
    return all;
  }();
  return services;
}

std::optional<Failure> Call::run(aotc_abi_run function, const aotc_abi_call& arguments,
                                 LaunchObserver* observer, ForeignCalls* foreign) {
  static_cast<aotc_abi_call&>(*this) = arguments;
  observer_ = observer;
  foreign_ = foreign;
  host = observer != nullptr ? &observedServices() : &kServices;
  const int32_t status = function(this);
  if (exception_) std::rethrow_exception(exception_);
  if (status != 0 && !failure_) throw Error(Code::Internal, "the model's code failed silently");
  return failure_;
}

}  // namespace aotc::loader
