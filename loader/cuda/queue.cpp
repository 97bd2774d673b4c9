#include "loader/cuda/queue.h"

#include "loader/runtime/tensor.h"

namespace aotc::loader::cuda {

Queue::Queue(const Services& services, Recording& recording, void* stream)
    : services_(services), recording_(recording), stream_(stream) {
  recording_.clear();
}

Queue::~Queue() {
  if (usesHostMemory_) services_.device.cuStreamSynchronize(stream_);
}

void Queue::copy(const aotc_tensor& to, const aotc_tensor& from) {
  const Device& device = services_.device;
  const size_t bytes = denseBytes(to);
  if (bytes == 0) return;
  if (isOnGpu(to) && isOnGpu(from)) return recording_.addCopy(services_.kernels, to, from);

  const aotc_tensor* onHost = isOnGpu(to) ? &from : &to;
  if (!sameLayout(to, from)) {
    Staged& staged = stageLike(isOnGpu(to) ? to : from);
    if (isOnGpu(to)) {
      copyTensor(staged.tensor, from, services_.threads);
    } else {
      staged.destination = to;
    }
    onHost = &staged.tensor;
  }
  usesHostMemory_ = true;
  if (isOnGpu(to)) {
    device.check(device.cuMemcpyHtoDAsync(firstElement(to), firstElement(*onHost), bytes, stream_),
                 "copy a tensor from the host");
    return;
  }
  flush();
  device.check(device.cuMemcpyDtoHAsync(firstElement(*onHost), firstElement(from), bytes, stream_),
               "copy a tensor to the host");
}

Queue::Staged& Queue::stageLike(const aotc_tensor& onDevice) {
  Staged& staged =
      staged_.emplace_back(Staged{services_.hostMemory.take(denseBytes(onDevice)), onDevice});
  staged.tensor.data = staged.block.data();
  staged.tensor.device = {AOTC_CPU, 0};
  staged.tensor.byte_offset = 0;
  return staged;
}

void Queue::issue() {
  hasIssued_ |= issued_ != recording_.size();
  try {
    recording_.issue(services_.device, issued_, recording_.size(), stream_);
  } catch (const LibraryError& error) {
    // It must not pass for a refusal of the plan that is about to be tried.
    throw Error(error.code(), error.what());
  }
  issued_ = recording_.size();
}

void Queue::tryPlan(const Plan& plan, const Operands& operands) {
  issue();
  hasIssued_ = true;
  plan.run(operands, stream_);
  recording_.addPlan(plan, operands);
  issued_ = recording_.size();
}

void Queue::flush() {
  issue();
  recording_.clear();
  issued_ = 0;
  isWhole_ = false;
}

size_t Queue::submit(GraphCache& graphs, const GraphCache::Request& request) {
  size_t launched = 0;
  if (isWhole_) {
    hasIssued_ = true;
    launched = graphs.run(request, recording_, issued_, stream_);
    issued_ = recording_.size();
  }
  flush();
  return launched;
}

void Queue::wait() {
  flush();
  services_.device.wait(stream_);
  usesHostMemory_ = false;
  for (const Staged& staged : staged_) {
    if (staged.destination.data != nullptr) {
      copyTensor(staged.destination, staged.tensor, services_.threads);
    }
  }
  staged_.clear();
}

}  // namespace aotc::loader::cuda
