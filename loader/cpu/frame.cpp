#include "loader/cpu/frame.h"

#include "loader/names.h"

namespace aotc::loader {
namespace {

using std::memory_order_relaxed;

bool isUsableAsItIs(const aotc_tensor& tensor, const Port& port, size_t alignment) {
  return tensor.data != nullptr && isDense(tensor, port.dimensionOrder()) &&
         (reinterpret_cast<uintptr_t>(firstElement(tensor)) & (alignment - 1)) == 0;
}

}  // namespace

const aotc_abi_tensor* Frame::begin(const Signature& signature,
                                    std::span<const aotc_argument> inputs,
                                    const aotc_run_options& options,
                                    const aotc_allocator* allocator) {
  allocator_ = allocator;
  scratch_.allocator = allocator != nullptr && allocator->outputs_only == 0 ? allocator : nullptr;
  signature_ = &signature;
  options_ = &options;
  firstArgument_ = inputs.data();
  signature.bind(inputs, {options.outputs, options.output_count}, inputs_, outputs_);
  buffers_.resize(outputs_.size());
  denseInputs_.resize(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Port& port = signature.inputPorts()[i];
    const aotc_tensor& tensor = inputs_[i]->tensor;
    if (isUsableAsItIs(tensor, port, port.dtype.bits / 8)) {
      denseInputs_[i] = {firstElement(tensor), tensor.shape};
      continue;
    }
    StagingCopy& staging = stagingFor(tensor, port);
    copyTensor(staging.tensor, tensor, *pool_);
    if (port.written != 0) staging.destination = &tensor;
    denseInputs_[i] = {staging.tensor.data, tensor.shape};
  }
  return denseInputs_.data();
}

void* Frame::output(int64_t index, const int64_t* shape) {
  const Port& port = signature_->checkOutput(index, shape, outputs_);
  ++outputsMade_;
  if (outputs_[index] == nullptr) {
    buffers_[index] = std::make_unique<aotc_buffer>(port.dtype, shape, port.dimensionOrder(),
                                                    aotc_device{AOTC_CPU, 0});
    aotc_buffer& buffer = *buffers_[index];
    const size_t bytes = denseBytes(buffer.tensor);
    buffer.hold(allocator_ != nullptr && bytes != 0 ? borrow(*allocator_, buffer.tensor, nullptr)
                                                    : scratch_.cache->take(bytes));
    return buffer.tensor.data;
  }

  const aotc_tensor& given = outputs_[index]->tensor;
  if (isUsableAsItIs(given, port, AOTC_ABI_ALIGNMENT)) return firstElement(given);
  StagingCopy& staging = stagingFor(given, port);
  staging.destination = &given;
  return staging.tensor.data;
}

bool Frame::adoptOutput(int64_t index, const aotc_tensor& tensor, ForeignMemory& ownership) {
  const Port& port = signature_->checkOutput(index, tensor.shape, outputs_);
  if (outputs_[index] != nullptr || allocator_ != nullptr ||
      !isUsableAsItIs(tensor, port, AOTC_ABI_ALIGNMENT)) {
    return false;
  }
  ++outputsMade_;
  buffers_[index] =
      std::make_unique<aotc_buffer>(port.dtype, tensor.shape, port.dimensionOrder(), tensor.device);
  buffers_[index]->hold({tensor.data, denseBytes(tensor), std::move(ownership)});
  return true;
}

void Frame::doneWithInput(int64_t index) noexcept {
  // What the model wrote may still have to be copied back.
  if (options_->release_input == nullptr || signature_->inputPorts()[index].written != 0) return;
  options_->release_input(options_->release_context, inputs_[index] - firstArgument_);
}

void Frame::finish(std::span<aotc_buffer*> outputs) {
  if (outputsMade_ != outputs.size()) {
    throw Error(Code::Internal, "the model's code made ", outputsMade_, " outputs instead of ",
                outputs.size());
  }
  for (const auto& staging : std::span(stagingCopies_).first(stagingCopiesUsed_)) {
    if (staging->destination != nullptr) copyTensor(*staging->destination, staging->tensor, *pool_);
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = buffers_[i].release();
}

void Frame::clear() noexcept {
  buffers_.clear();
  scratch_.allocations.clear();
  outputsMade_ = 0;
  stagingCopiesUsed_ = 0;
  const bool isOverLimit = bytes() > scratch_.cache->limit();
  scratch_.arena.endCall(isOverLimit);
  for (const auto& staging : stagingCopies_) staging->block.endCall(isOverLimit);
}

size_t Frame::bytes() const {
  size_t total = scratch_.arena.size();
  for (const auto& staging : stagingCopies_) total += staging->block.size();
  return total;
}

Frame::StagingCopy& Frame::stagingFor(const aotc_tensor& tensor, const Port& port) {
  if (stagingCopiesUsed_ == stagingCopies_.size())
    stagingCopies_.push_back(std::make_unique<StagingCopy>());
  StagingCopy& staging = *stagingCopies_[stagingCopiesUsed_++];
  denseStrides(tensor.shape, port.dimensionOrder(), staging.strides.data());
  staging.tensor = tensor;
  staging.tensor.data = scratch_.reserve(staging.block, denseBytes(tensor));
  staging.tensor.strides = staging.strides.data();
  staging.tensor.byte_offset = 0;
  staging.destination = nullptr;
  return staging;
}

FramePool::~FramePool() {
  for (Slot& slot : slots_) delete slot.frame.load();
}

std::unique_ptr<Frame> FramePool::take() {
  for (Slot& slot : slots_) {
    if (slot.frame.load(memory_order_relaxed) == nullptr) continue;
    if (Frame* frame = slot.frame.exchange(nullptr, std::memory_order_acquire)) {
      return std::unique_ptr<Frame>(frame);
    }
  }
  return nullptr;
}

void FramePool::put(std::unique_ptr<Frame> frame) {
  const size_t bytes = frame->bytes();
  Frame* const idle = frame.release();
  for (Slot& slot : slots_) {
    Frame* empty = nullptr;
    if (slot.frame.load(memory_order_relaxed) == nullptr &&
        slot.frame.compare_exchange_strong(empty, idle, std::memory_order_release)) {
      slot.bytes.store(bytes, memory_order_relaxed);
      slot.used.store(true, memory_order_relaxed);
      return;
    }
  }
  delete idle;
}

void FramePool::trim() {
  for (Slot& slot : slots_) {
    if (slot.frame.load(memory_order_relaxed) != nullptr &&
        !slot.used.exchange(false, memory_order_relaxed)) {
      delete slot.frame.exchange(nullptr, std::memory_order_acquire);
    }
  }
}

size_t FramePool::bytes() const {
  size_t total = 0;
  for (const Slot& slot : slots_) {
    if (slot.frame.load(memory_order_relaxed) != nullptr) total += slot.bytes;
  }
  return total;
}

}  // namespace aotc::loader
