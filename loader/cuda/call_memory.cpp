#include "loader/cuda/call_memory.h"

#include <algorithm>

namespace aotc::loader::cuda {

CallMemory::~CallMemory() {
  if (context_.scratch != nullptr) context_.scratch->endCall();
}

void* CallMemory::scratch(size_t bytes) {
  if (context_.scratch != nullptr) return context_.scratch->take(bytes, context_.source);
  const aotc_device device = context_.services.device.id();
  return borrowed_.emplace_back(borrowBytes(*context_.allocator, bytes, device, context_.stream))
      .data();
}

void CallMemory::release(void* memory) {
  if (context_.scratch != nullptr) return context_.scratch->giveBack(memory);
  // The allocator may hand it out again at once, to work that has to come after ours.
  context_.queue.flush();
  std::erase_if(borrowed_, [memory](const Block& block) { return block.data() == memory; });
}

void* CallMemory::workspace(size_t bytes) {
  if (bytes == 0) return nullptr;
  if (bytes <= workspaceBytes_) return workspace_;
  if (workspace_ != nullptr && context_.scratch != nullptr) release(workspace_);
  workspaceBytes_ = 0;
  workspace_ = nullptr;
  workspace_ = scratch(bytes);
  workspaceBytes_ = bytes;
  return workspace_;
}

void CallMemory::provide(aotc_buffer& buffer) {
  const size_t bytes = denseBytes(buffer.tensor);
  if (context_.allocator != nullptr && bytes != 0) {
    void* stream = isOnGpu(buffer.tensor) ? context_.stream : nullptr;
    buffer.hold(borrow(*context_.allocator, buffer.tensor, stream));
  } else if (!isOnGpu(buffer.tensor)) {
    buffer.hold(context_.services.hostMemory.take(bytes));
  } else {
    const auto& output =
        cached_.emplace_back(context_.outputs.take(bytes, streamId(), context_.source));
    buffer.hold(Block(output->block.data(), output->block.size, output));
  }
}

uint64_t CallMemory::streamId() {
  // The lanes' own streams all follow the legacy stream, and their calls are done when they return.
  if (context_.stream == nullptr) return OutputCache::kOwnStreams;
  if (context_.isCapturing) return OutputCache::kNoStream;
  // Unlike its handle, a stream's id is never reused.
  const Device& device = context_.services.device;
  uint64_t id = 0;
  device.check(device.cuStreamGetId(context_.stream, &id), "use the given stream");
  return id;
}

}  // namespace aotc::loader::cuda
