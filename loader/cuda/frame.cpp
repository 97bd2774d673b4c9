#include "loader/cuda/frame.h"

#include "loader/names.h"

namespace aotc::loader::cuda {
namespace {

bool isUsableAsItIs(const aotc_tensor& tensor, const Port& port) {
  return isOnGpu(tensor) && tensor.data != nullptr && isDense(tensor, port.dimensionOrder()) &&
         reinterpret_cast<uintptr_t>(firstElement(tensor)) % AOTC_ABI_CUDA_ALIGNMENT == 0;
}

}  // namespace

void checkDevice(const aotc_tensor& tensor, aotc_device device, const Port& port,
                 std::string_view role) {
  if (!isOnGpu(tensor) || tensor.device.id == device.id) return;
  throw Error(Code::BadInput, role, " '", port.name, "' is on cuda:", tensor.device.id,
              ", but the model was loaded on cuda:", device.id);
}

void Frame::bind(const Signature& signature, const Request& request, aotc_device device) {
  signature_ = &signature;
  device_ = device;
  const aotc_run_options& options = request.options;
  signature.bind(request.inputs, {options.outputs, options.output_count}, inputs_, outputs_);
  bool anyOnDevice = false;
  bool anyOnHost = false;
  const auto survey = [&](const Binding& bound, std::span<const Port> ports, const char* role) {
    for (size_t i = 0; i < bound.size(); ++i) {
      if (bound[i] == nullptr) continue;
      checkDevice(bound[i]->tensor, device, ports[i], role);
      if (ports[i].scalar == 0) (isOnGpu(bound[i]->tensor) ? anyOnDevice : anyOnHost) = true;
    }
  };
  survey(inputs_, signature.inputPorts(), "input");
  survey(outputs_, signature.outputPorts(), "output");
  returnsToHost_ = !anyOnDevice && (anyOnHost || options.stream == nullptr);
}

bool Frame::staysOnDevice(size_t output) const {
  if (outputs_[output] != nullptr) return isOnGpu(outputs_[output]->tensor);
  return !returnsToHost_ && signature_->outputPorts()[output].scalar == 0;
}

std::string Frame::findHostTensor() const {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Port& port = signature_->inputPorts()[i];
    if (port.scalar == 0 && !isOnGpu(inputs_[i]->tensor)) return concat("input '", port.name, "'");
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (!staysOnDevice(i)) return concat("output '", signature_->outputPorts()[i].name, "'");
  }
  return {};
}

uint64_t Frame::hashOfShapes() const {
  uint64_t hash = reinterpret_cast<uintptr_t>(signature_);
  for (const aotc_argument* input : inputs_) {
    for (const int64_t size : shapeOf(input->tensor)) hash = mixHash(hash, size);
  }
  return hash;
}

const aotc_abi_tensor* Frame::begin(Queue& queue, CallMemory& memory) {
  queue_ = &queue;
  memory_ = &memory;
  buffers_.resize(outputs_.size());
  denseInputs_.resize(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Port& port = signature_->inputPorts()[i];
    const aotc_tensor& tensor = inputs_[i]->tensor;
    if (port.scalar != 0 || isUsableAsItIs(tensor, port)) {
      denseInputs_[i] = {firstElement(tensor), tensor.shape};
      continue;
    }
    StagingCopy& staging = stagingFor(tensor, port);
    queue.copy(staging.tensor, tensor);
    if (port.written != 0) staging.destination = &tensor;
    denseInputs_[i] = {staging.tensor.data, tensor.shape};
  }
  return denseInputs_.data();
}

void* Frame::output(int64_t index, const int64_t* shape) {
  const Port& port = signature_->checkOutput(index, shape, outputs_);
  ++outputsMade_;
  if (outputs_[index] == nullptr) {
    buffers_[index] =
        std::make_unique<aotc_buffer>(port.dtype, shape, port.dimensionOrder(),
                                      staysOnDevice(index) ? device_ : aotc_device{AOTC_CPU, 0});
    memory_->provide(*buffers_[index]);
  }
  const aotc_tensor& tensor =
      outputs_[index] != nullptr ? outputs_[index]->tensor : buffers_[index]->tensor;
  if (isUsableAsItIs(tensor, port)) return firstElement(tensor);
  StagingCopy& staging = stagingFor(tensor, port);
  staging.destination = &tensor;
  return staging.tensor.data;
}

void Frame::copyBack(bool toDevice) {
  if (outputsMade_ != outputs_.size()) {
    throw Error(Code::Internal, "the model's code made ", outputsMade_, " outputs instead of ",
                outputs_.size());
  }
  for (const StagingCopy& staging : stagingCopies_) {
    if (staging.destination != nullptr && isOnGpu(*staging.destination) == toDevice) {
      queue_->copy(*staging.destination, staging.tensor);
    }
  }
}

Varying Frame::callersMemory() const {
  Varying memory;
  const auto add = [](std::vector<Varying::Range>& ranges, const aotc_tensor& tensor) {
    if (!isOnGpu(tensor)) return;
    ranges.push_back({reinterpret_cast<uintptr_t>(firstElement(tensor)), denseBytes(tensor)});
  };
  for (const aotc_argument* input : inputs_) add(memory.inputs, input->tensor);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    add(memory.fresh, outputs_[i] != nullptr ? outputs_[i]->tensor : buffers_[i]->tensor);
  }
  return memory;
}

void Frame::finish(std::span<aotc_buffer*> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = buffers_[i].release();
}

void Frame::clear() noexcept {
  buffers_.clear();
  stagingCopies_.clear();
  outputsMade_ = 0;
}

Frame::StagingCopy& Frame::stagingFor(const aotc_tensor& tensor, const Port& port) {
  StagingCopy& staging = stagingCopies_.emplace_back();
  denseStrides(tensor.shape, port.dimensionOrder(), staging.strides.data());
  staging.tensor = {.data = memory_->scratch(denseBytes(tensor)),
                    .device = device_,
                    .ndim = tensor.ndim,
                    .dtype = tensor.dtype,
                    .shape = tensor.shape,
                    .strides = staging.strides.data()};
  return staging;
}

}  // namespace aotc::loader::cuda
