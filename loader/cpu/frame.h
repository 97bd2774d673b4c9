// What one call in flight needs, kept so that later calls allocate nothing.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "loader/cpu/call.h"
#include "loader/foreign/calls.h"
#include "loader/runtime/signature.h"
#include "loader/runtime/tensor.h"

namespace aotc::loader {

/// Stands between a caller's tensors, in any layout, and the dense ones that the code uses.
/// Its functions are called in the order declared, and throw Error.
class Frame final : public Caller, public HostSite {
 public:
  Frame(std::shared_ptr<BlockCache> cache, ThreadPool& pool)
      : scratch_(std::move(cache)), pool_(&pool) {}

  /// Checks the arguments, which must outlast the call, and returns the code's inputs. `allocator`
  /// may be null.
  const aotc_abi_tensor* begin(const Signature& signature, std::span<const aotc_argument> inputs,
                               const aotc_run_options& options, const aotc_allocator* allocator);
  void* output(int64_t index, const int64_t* shape) override;
  bool adoptOutput(int64_t index, const aotc_tensor& tensor, ForeignMemory& ownership) override;
  void doneWithInput(int64_t index) noexcept override;
  /// Completes writes to the caller's memory, and hands over the other outputs.
  void finish(std::span<aotc_buffer*> outputs);
  /// Ends a call, whether it finished or not.
  void clear() noexcept;

  Scratch& scratch() { return scratch_; }
  const Binding& inputs() const { return inputs_; }
  /// The memory that it keeps between calls.
  size_t bytes() const;

 private:
  /// A dense stand-in for a tensor of the caller's.
  struct StagingCopy {
    ReusedBlock block;
    std::array<int64_t, kMaxRank> strides;
    aotc_tensor tensor;
    /// Where it is copied when the call finishes, if anywhere.
    const aotc_tensor* destination;
  };

  StagingCopy& stagingFor(const aotc_tensor& tensor, const Port& port);

  Scratch scratch_;
  ThreadPool* pool_;
  const Signature* signature_ = nullptr;
  const aotc_run_options* options_ = nullptr;
  const aotc_allocator* allocator_ = nullptr;
  const aotc_argument* firstArgument_ = nullptr;
  Binding inputs_;
  Binding outputs_;
  std::vector<aotc_abi_tensor> denseInputs_;
  std::vector<std::unique_ptr<aotc_buffer>> buffers_;
  size_t outputsMade_ = 0;
  std::vector<std::unique_ptr<StagingCopy>> stagingCopies_;
  size_t stagingCopiesUsed_ = 0;
};

/// The frames that no call is using. It has no lock, so that calls never wait for each other, and
/// a fork leaves it sound.
class FramePool {
 public:
  FramePool() = default;
  FramePool(const FramePool&) = delete;
  FramePool& operator=(const FramePool&) = delete;
  ~FramePool();

  /// Null if there is none.
  std::unique_ptr<Frame> take();
  void put(std::unique_ptr<Frame> frame);
  /// Frees the frames that have not been used since the last trim.
  void trim();
  size_t bytes() const;

 private:
  struct alignas(kCacheLine) Slot {
    std::atomic<Frame*> frame = nullptr;
    std::atomic<size_t> bytes = 0;
    std::atomic<bool> used = false;
  };
  std::array<Slot, 128> slots_;
};

}  // namespace aotc::loader
