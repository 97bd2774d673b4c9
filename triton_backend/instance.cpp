#include "triton_backend/instance.h"

#include <algorithm>
#include <chrono>

#include "triton_backend/errors.h"

namespace aotc::triton {
namespace {

uint64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

std::optional<Device> deviceOf(TRITONBACKEND_ModelInstance* instance) {
  TRITONSERVER_InstanceGroupKind kind{};
  int32_t id = 0;
  check(TRITONBACKEND_ModelInstanceKind(instance, &kind));
  check(TRITONBACKEND_ModelInstanceDeviceId(instance, &id));
  if (kind == TRITONSERVER_INSTANCEGROUPKIND_CPU) return Device::cpu();
  if (kind == TRITONSERVER_INSTANCEGROUPKIND_GPU) return Device::cuda(id);
  return std::nullopt;
}

/// Nothing is padded, since only the model's author knows what would leave its results unchanged.
bool haveEqualRows(const Request& a, const Request& b) {
  return std::ranges::equal(a.inputs(), b.inputs(), [&](const auto& x, const auto& y) {
    return x.shape[0] == a.rows() && y.shape[0] == b.rows() && a.rows() != 0 && b.rows() != 0 &&
           std::ranges::equal(std::span(x.shape).subspan(1), std::span(y.shape).subspan(1));
  });
}

/// Gives the request all of an output, or some of its rows.
void respond(Request& request, const Port& port, const Shape& shape, Region elements) {
  copy(request.addOutput(port, shape, elements.device), elements);
}

}  // namespace

Instance::Instance(TRITONBACKEND_ModelInstance* handle, Model& model)
    : handle_(handle),
      model_(model),
      signature_(model.signature()),
      artifact_(model.artifactOn(deviceOf(handle))),
      device_(artifact_.info().device),
      sequences_(artifact_, model.sequenceLimits()),
      buffers_(signature_.inputs.size()) {}

void Instance::execute(std::span<TRITONBACKEND_Request* const> handles) {
  std::vector<Request> requests;
  std::vector<Request*> waiting;
  requests.reserve(handles.size());
  waiting.reserve(handles.size());
  for (TRITONBACKEND_Request* handle : handles) {
    Request& request = requests.emplace_back(handle_, handle);
    try {
      if (signature_.hasState()) {
        serveInSequence(request);
      } else {
        request.read(signature_);
        waiting.push_back(&request);
      }
    } catch (...) {
      request.fail(std::current_exception());
    }
  }
  for (auto first = waiting.begin(); first != waiting.end();) {
    auto end = first + 1;
    for (auto next = end; model_.joinsRequests() && next != waiting.end(); ++next) {
      if (haveEqualRows(**first, **next)) std::rotate(end++, next, next + 1);
    }
    serve({first, end});
    first = end;
  }
}

void Instance::serveInSequence(Request& request) {
  // First, so that a sequence starts or ends even with a request that is then refused.
  const Request::Sequence sequence = request.sequence();
  const Session session = sequences_.sessionFor(sequence);
  request.read(signature_);
  const bool isPadding = sequence.key.empty() && request.wantedOutputs().empty();
  isPadding ? request.succeed({}) : serveAlone(request, session);
}

void Instance::serve(Batch batch) noexcept {
  try {
    return batch.size() == 1 ? serveAlone(*batch[0], artifact_) : serveTogether(batch);
  } catch (...) {
    if (batch.size() == 1) return batch[0]->fail(std::current_exception());
  }
  // The error does not say whose fault it is. With no state, the requests can be run again.
  serve(batch.first(batch.size() / 2));
  serve(batch.subspan(batch.size() / 2));
}

void Instance::serveAlone(Request& request, const Session& session) {
  Times times{.start = now()};
  Request* const alone = &request;
  const std::vector<Tensor> inputs = joinInputs({&alone, 1});

  // An output whose shape is known beforehand is written straight into the response.
  RunOptions options{.entry = signature_.name};
  std::vector<size_t> remaining;
  std::vector<std::pair<size_t, Region>> elsewhere;
  for (const size_t i : request.wantedOutputs()) {
    const Port& port = signature_.outputs[i];
    const std::optional<Shape> shape = signature_.outputShape(i, inputs);
    if (!shape || port.scalar) {
      remaining.push_back(i);
      continue;
    }
    const Region memory = request.addOutput(port, *shape, device_);
    // A client may name one piece of shared memory for both an input and an output.
    const auto isUnder = [&](const Tensor& input) { return regionOf(input).overlaps(memory); };
    if ((memory.device == device_ || memory.device == Device::cpu()) &&
        std::ranges::none_of(inputs, isUnder)) {
      options.outputs.emplace_back(port.name, tensorIn(memory, port.dtype, *shape));
    } else {
      elsewhere.emplace_back(i, memory);
    }
  }

  times.computeStart = now();
  const Outputs outputs = session.run(inputs, options);
  times.computeEnd = now();
  for (const auto& [i, memory] : elsewhere) copy(memory, regionOf(rowMajor(outputs[i])));
  for (const size_t i : remaining) {
    respond(request, signature_.outputs[i], outputs[i].shape(), regionOf(rowMajor(outputs[i])));
  }
  times.end = now();
  reportCall(model_.isBatched() ? request.rows() : 1, times);
  request.succeed(times);
}

void Instance::serveTogether(Batch batch) {
  Times times{.start = now()};
  const std::vector<Tensor> inputs = joinInputs(batch);
  const int64_t rows = inputs[0].shape()[0];
  times.computeStart = now();
  const Outputs outputs = artifact_.run(inputs, {.entry = signature_.name});
  times.computeEnd = now();

  std::vector<std::optional<Tensor>> ordered(outputs.size());
  std::vector<std::exception_ptr> failures(batch.size());
  // From here on responses are begun, so a failure must not lead to another call.
  int64_t row = 0;
  for (size_t r = 0; r < batch.size(); row += batch[r++]->rows()) {
    try {
      for (const size_t i : batch[r]->wantedOutputs()) {
        if (!ordered[i]) ordered[i] = rowMajor(outputs[i]);
        const Region all = regionOf(*ordered[i]);
        const size_t rowBytes = all.bytes / rows;
        Shape shape = outputs[i].shape();
        shape[0] = batch[r]->rows();
        respond(*batch[r], signature_.outputs[i], shape,
                all.slice(row * rowBytes, shape[0] * rowBytes));
      }
    } catch (...) {
      failures[r] = std::current_exception();
    }
  }
  times.end = now();
  reportCall(rows, times);
  for (size_t r = 0; r < batch.size(); ++r) {
    failures[r] ? batch[r]->fail(failures[r]) : batch[r]->succeed(times);
  }
}

std::vector<Tensor> Instance::joinInputs(Batch batch) {
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    Request::Input all = batch[0]->inputs()[i];
    for (const Request* request : batch.subspan(1)) {
      const std::vector<Region>& pieces = request->inputs()[i].pieces;
      all.pieces.insert(all.pieces.end(), pieces.begin(), pieces.end());
      all.shape[0] += request->rows();
    }
    inputs.push_back(buffers_[i].join(all.pieces, signature_.inputs[i], all.shape, device_));
  }
  return inputs;
}

void Instance::reportCall(int64_t rows, const Times& times) const {
  logFailure(TRITONBACKEND_ModelInstanceReportBatchStatistics(
      handle_, rows, times.start, times.computeStart, times.computeEnd, times.end));
}

}  // namespace aotc::triton
