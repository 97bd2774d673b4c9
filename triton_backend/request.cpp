#include "triton_backend/request.h"

#include <algorithm>

#include "triton_backend/dtypes.h"
#include "triton_backend/errors.h"

namespace aotc::triton {
namespace {

Device deviceOf(TRITONSERVER_MemoryType type, int64_t id) {
  return type == TRITONSERVER_MEMORY_GPU ? Device::cuda(static_cast<int32_t>(id)) : Device::cpu();
}

TRITONSERVER_DataType dataTypeOf(const Port& port) {
  return TRITONSERVER_StringToDataType(tritonName(port.dtype).c_str());
}

}  // namespace

void Request::read(const Entry& entry) {
  bool isCancelled = false;
  check(TRITONBACKEND_RequestIsCancelled(handle_, &isCancelled));
  if (isCancelled) throw Error(AOTC_CANCELLED, "the request was cancelled");

  for (const Port& port : entry.inputs) inputs_.push_back(readInput(port));

  uint32_t count = 0;
  check(TRITONBACKEND_RequestOutputCount(handle_, &count));
  for (uint32_t i = 0; i < count; ++i) {
    const char* name = nullptr;
    check(TRITONBACKEND_RequestOutputName(handle_, i, &name));
    const auto found = std::ranges::find(entry.outputs, name, &Port::name);
    if (found == entry.outputs.end()) {
      throw Error(AOTC_BAD_INPUT, "there is no output '" + std::string(name) + "'");
    }
    wantedOutputs_.push_back(found - entry.outputs.begin());
  }
}

Request::Input Request::readInput(const Port& port) const {
  const auto refuse = [&](const std::string& why) {
    throw Error(AOTC_BAD_INPUT, "input '" + port.name + "' " + why);
  };
  TRITONBACKEND_Input* handle = nullptr;
  check(TRITONBACKEND_RequestInput(handle_, port.name.c_str(), &handle));
  TRITONSERVER_DataType type{};
  const int64_t* shape = nullptr;
  uint32_t rank = 0;
  uint32_t count = 0;
  check(TRITONBACKEND_InputProperties(handle, nullptr, &type, &shape, &rank, nullptr, &count));
  if (type != dataTypeOf(port)) refuse("must be " + tritonName(port.dtype));

  Input input{{shape, shape + rank}, {}};
  if (port.minShape.empty() && input.shape == Shape{1}) input.shape.clear();
  if (input.shape.size() != port.minShape.size()) {
    refuse("must have the rank " + std::to_string(port.minShape.size()));
  }
  size_t total = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const void* data = nullptr;
    uint64_t bytes = 0;
    TRITONSERVER_MemoryType memory = TRITONSERVER_MEMORY_CPU;
    int64_t id = 0;
    check(TRITONBACKEND_InputBuffer(handle, i, &data, &bytes, &memory, &id));
    if (bytes == 0) continue;
    input.pieces.push_back(
        {static_cast<std::byte*>(const_cast<void*>(data)), bytes, deviceOf(memory, id)});
    total += bytes;
  }
  if (const size_t needed = denseBytes(port.dtype, input.shape); total != needed) {
    refuse("has " + std::to_string(total) + " bytes, but its shape needs " +
           std::to_string(needed));
  }
  return input;
}

Request::Sequence Request::sequence() const {
  uint32_t flags = 0;
  check(TRITONBACKEND_RequestFlags(handle_, &flags));
  Sequence sequence{.starts = (flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_START) != 0,
                    .ends = (flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_END) != 0};
  uint64_t number = 0;
  if (TritonStatus isString = TRITONBACKEND_RequestCorrelationId(handle_, &number)) {
    TRITONSERVER_ErrorDelete(isString);
    const char* text = nullptr;
    check(TRITONBACKEND_RequestCorrelationIdString(handle_, &text));
    sequence.key = "'" + std::string(text) + "'";
  } else if (number != 0) {
    sequence.key = std::to_string(number);
  }
  return sequence;
}

Region Request::addOutput(const Port& port, Shape shape, Device preferred) {
  if (response_ == nullptr) check(TRITONBACKEND_ResponseNew(&response_, handle_));
  if (shape.empty()) shape = {1};
  const size_t bytes = denseBytes(port.dtype, shape);
  TRITONBACKEND_Output* output = nullptr;
  check(TRITONBACKEND_ResponseOutput(response_, &output, port.name.c_str(), dataTypeOf(port),
                                     shape.data(), shape.size()));
  void* data = nullptr;
  auto memory = preferred.type == AOTC_CUDA ? TRITONSERVER_MEMORY_GPU : TRITONSERVER_MEMORY_CPU;
  int64_t id = preferred.id;
  check(TRITONBACKEND_OutputBuffer(output, &data, bytes, &memory, &id));
  if (data == nullptr && bytes != 0) {
    throw Error(AOTC_OUT_OF_MEMORY, "the server has no memory for output '" + port.name + "'");
  }
  return {static_cast<std::byte*>(data), bytes, deviceOf(memory, id)};
}

void Request::finish(const std::exception_ptr& failure, const Times& times) noexcept {
  logFailure(TRITONBACKEND_ModelInstanceReportStatistics(
      instance_, handle_, !failure, times.start, times.computeStart, times.computeEnd, times.end));
  if (response_ == nullptr) logFailure(TRITONBACKEND_ResponseNew(&response_, handle_));
  if (response_ != nullptr) {
    TritonStatus status = statusOf(failure);
    logFailure(TRITONBACKEND_ResponseSend(response_, TRITONSERVER_RESPONSE_COMPLETE_FINAL, status));
    if (status != nullptr) TRITONSERVER_ErrorDelete(status);
  }
  logFailure(TRITONBACKEND_RequestRelease(handle_, TRITONSERVER_REQUEST_RELEASE_ALL));
}

}  // namespace aotc::triton
