// The host's side of abi.h: the services that a model's code gets during one call.
#pragma once

#include <chrono>
#include <csetjmp>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "loader/format/abi.h"
#include "loader/include/aotc/aotc.h"
#include "loader/names.h"
#include "loader/runtime/block_cache.h"

namespace aotc::loader {

class ForeignCalls;

/// A failed check: its position among the entry's sites, and the numbers that its message quotes.
struct Failure {
  int64_t site = 0;
  int64_t first = 0;
  int64_t second = 0;
};

/// Where loops run: on the embedding program's threads if it gave `parallelFor`, or else on `pool`.
struct Executor {
  ThreadPool* pool = nullptr;
  void (*parallelFor)(void* context, aotc_abi_task task, const void* closure,
                      int64_t count) = nullptr;
  void* context = nullptr;
};

/// Memory that serves one call after another, and settles at about the size that they need.
class ReusedBlock {
 public:
  /// The contents are not kept. Throws Error if there is no memory.
  std::byte* reserve(size_t size, BlockCache& cache);
  size_t size() const { return block_.size(); }
  /// Gives the memory up if calls have long needed much less. With `isOverLimit` it keeps only what
  /// both this call and the last have needed.
  void endCall(bool isOverLimit);

 private:
  Block block_;
  size_t needed_ = 0;
  size_t neededBefore_ = 0;
  int oversizedCalls_ = 0;
};

/// The temporary memory of one call at a time.
struct Scratch {
  explicit Scratch(std::shared_ptr<BlockCache> cache) : cache(std::move(cache)) {}

  /// These throw Error. The first uses `reused` unless there is an allocator.
  std::byte* reserve(ReusedBlock& reused, size_t size);
  std::byte* allocate(size_t size);

  std::shared_ptr<BlockCache> cache;
  /// Unless it is null, it takes the place of the cache.
  const aotc_allocator* allocator = nullptr;
  ReusedBlock arena;
  /// What lasts only for this call.
  std::vector<Block> allocations;
};

/// The caller's side of a call.
class Caller {
 public:
  /// As `aotc_abi_host::output`, but throws.
  virtual void* output(int64_t index, const int64_t* shape) = 0;
  virtual void doneWithInput(int64_t index) noexcept = 0;

 protected:
  ~Caller() = default;
};

/// As `aotc_abi_host::begin_launch` and `end_launch`.
class LaunchObserver {
 public:
  virtual void beginLaunch(int64_t launch, int64_t operations, int64_t bytes) noexcept = 0;
  virtual void endLaunch(const void* result, const int64_t* sizes) noexcept = 0;
  /// Within a launch on the CPU: its work is offered to the threads, as so many items.
  virtual void sharesOut(int64_t /*items*/) noexcept {}
  /// Follows a foreign call that has succeeded, as in `aotc_abi_host::call_operator`.
  virtual void calledOperator(int64_t /*index*/, const int64_t* /*words*/) noexcept {}
  /// Whether a GPU should finish each launch, and tell of it as the CPU does.
  virtual bool readsResults() const noexcept { return false; }
  /// Otherwise it times its own launches, and tells of them through this alone, when all are done.
  /// `age` is from the start of this one to the end of the last. `library` is null if a kernel of
  /// the model's own did the work.
  virtual void timedLaunch(int64_t /*launch*/, int64_t /*operations*/, int64_t /*bytes*/,
                           std::chrono::nanoseconds /*age*/, std::chrono::nanoseconds /*length*/,
                           const char* /*library*/) noexcept {}

 protected:
  ~LaunchObserver() = default;
};

class Call : aotc_abi_call {
 public:
  /// `caller` is null for code that has no outputs.
  Call(const Executor& executor, Scratch& scratch, Caller* caller)
      : aotc_abi_call{},
        executor_(executor),
        lease_(*executor.pool),
        scratch_(&scratch),
        caller_(caller) {}

  /// `arguments` needs no `host`. Returns the check that failed, if one did, and throws what a
  /// service threw, or what `checkStop` does for `stops`. An object runs once.
  std::optional<Failure> run(aotc_abi_run function, const aotc_abi_call& arguments,
                             LaunchObserver* observer = nullptr, ForeignCalls* foreign = nullptr,
                             const aotc_run_options* stops = nullptr);

 private:
  static const aotc_abi_host kServices;
  static const aotc_abi_host& observedServices();

  void parallelFor(aotc_abi_task task, const void* closure, int64_t count);
  /// Leaves the model's function at once if the call is to stop.
  void leaveIfStopped();
  int32_t runStoppably(aotc_abi_run function);

  /// Whether the caller is the first to fail, and so may record why.
  bool markFailed();
  /// Keeps an exception from unwinding through generated code.
  template <typename Service>
  void* guarded(const Service& service) noexcept;

  Executor executor_;
  ThreadPool::Lease lease_;
  Scratch* scratch_;
  Caller* caller_;
  LaunchObserver* observer_ = nullptr;
  ForeignCalls* foreign_ = nullptr;
  const aotc_run_options* stops_ = nullptr;
  std::jmp_buf* exit_ = nullptr;
  std::optional<Failure> failure_;
  std::exception_ptr exception_;
};

}  // namespace aotc::loader
