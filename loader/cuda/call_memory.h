// Where one call's memory comes from: its lane, the model's caches, or the caller's allocator.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "loader/cuda/memory.h"
#include "loader/cuda/queue.h"
#include "loader/runtime/tensor.h"

namespace aotc::loader::cuda {

/// Functions throw Error.
class CallMemory {
 public:
  struct Context {
    const Services& services;
    Queue& queue;
    OutputCache& outputs;
    /// Null if scratch memory is to come from `allocator`.
    ScratchPool* scratch;
    const Source& source;
    /// Null if the caller has none.
    const aotc_allocator* allocator;
    /// As the caller gave it.
    void* stream;
    bool isCapturing;
  };

  explicit CallMemory(const Context& context) : context_(context) {}
  CallMemory(const CallMemory&) = delete;
  CallMemory& operator=(const CallMemory&) = delete;
  /// The call's work must have been issued, or given up.
  ~CallMemory();

  /// On the device, until it is released or the call ends.
  void* scratch(size_t bytes);
  /// Later work of the call may have it.
  void release(void* memory);
  /// Scratch memory that every step shares. Null for no bytes.
  void* workspace(size_t bytes);
  /// Gives memory to a buffer that has none, on the device that its tensor names.
  void provide(aotc_buffer& buffer);

  /// Those of the outputs that came from the model's cache.
  const std::vector<std::shared_ptr<OutputCache::Output>>& cachedOutputs() const { return cached_; }

 private:
  uint64_t streamId();

  Context context_;
  std::vector<Block> borrowed_;
  void* workspace_ = nullptr;
  size_t workspaceBytes_ = 0;
  std::vector<std::shared_ptr<OutputCache::Output>> cached_;
};

}  // namespace aotc::loader::cuda
