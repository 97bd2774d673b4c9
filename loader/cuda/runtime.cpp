#include "loader/cuda/runtime.h"

#include "loader/cuda/call.h"
#include "loader/names.h"

namespace aotc::loader::cuda {
namespace {

/// What a captured call needs for as long as the caller's graph lives.
using Resources = std::vector<std::shared_ptr<const void>>;

[[noreturn]] void refuseCapture(const std::string& why) {
  throw Error(Code::BadInput, "the call cannot be captured in a CUDA graph: ", why);
}

}  // namespace

/// One call, from its arguments to its completion.
class Runtime::Run {
 public:
  Run(Runtime& runtime, const Entry& entry, const Request& request, StateView& state,
      const aotc_allocator* allocator)
      : runtime_(runtime),
        device_(*runtime.device_),
        entry_(entry),
        request_(request),
        state_(state),
        allocator_(allocator),
        capture_(captureOf(device_, request.options.stream)),
        lease_(runtime.lanes_.take(request.options.stream, capture_, request.options.warm != 0)),
        lane_(lease_.lane()),
        weights_(runtime.weights()) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() { lane_.frame.clear(); }

  void execute(uint64_t seed) {
    lane_.frame.bind(entry_, request_, device_.id());
    if (capture_) {
      prepareCapture();
    } else {
      prepareStream();
    }
    ScratchPool* scratch = chooseScratch();
    const Source source = [this](size_t bytes) {
      return runtime_.allocate(bytes, capture_ ? nullptr : &lane_.scratch);
    };
    Queue queue(*runtime_.services_, lane_.recording, stream_);
    CallMemory memory({*runtime_.services_, queue, *runtime_.outputs_, scratch, source, allocator_,
                       request_.options.stream, capture_.has_value()});
    Trials trials({.device = device_,
                   .queue = queue,
                   .memory = memory,
                   .weights = {weights_.data(), weights_.size},
                   .isCapturing = capture_.has_value(),
                   .warms = warms(),
                   .usesGraphs = runtime_.usesGraphs_});
    Call call({device_, *runtime_.kernels_, runtime_.operators_, *runtime_.reports_,
               runtime_.products_, entry_.description(), request_.options, lane_, queue, memory,
               request_.observer, trials, capture_.has_value()});
    std::unique_ptr<aotc_completion> handle;
    try {
      enqueue(call, queue, memory, seed);
      handle = std::make_unique<aotc_completion>(aotc_completion{complete(memory)});
      if (request_.options.stream == nullptr || queue.usesHostMemory() ||
          request_.observer != nullptr) {
        queue.wait();
      }
    } catch (...) {
      // Nothing else keeps the call's memory from being used again.
      if (!capture_) device_.cuStreamSynchronize(stream_);
      if (state_.onDevice && queue.hasIssued()) state_.torn = true;
      throw;
    }

    aotc_completion** wanted = request_.options.completion;
    if (request_.options.stream == nullptr) handle->call->wait();
    if (request_.observer != nullptr) call.reportLaunches();
    lane_.frame.finish(request_.outputs);
    if (wanted != nullptr && request_.options.stream != nullptr) *wanted = handle.release();
  }

 private:
  bool checksData() const { return entry_.description().checks_data != 0; }
  bool warms() const { return request_.options.warm != 0 && !capture_; }

  void prepareStream() {
    releaseOrphans();
    if (lane_.planner->trim()) lane_.graphs.clear();
    if (lane_.warmedFor != 0 && lane_.warmedFor != weights_.generation) {
      lane_.graphs.forgetWarmUps();
      lane_.scratch.unpin();
      lane_.warmedFor = 0;
    }
    if (request_.options.warm != 0 && runtime_.usesGraphs_) {
      lane_.scratch.pinThisCall();
      lane_.warmedFor = weights_.generation;
    }
    stream_ = request_.options.stream;
    if (stream_ == nullptr) {
      if (!lane_.stream) lane_.stream = device_.makeStream(kStreamDefault);
      stream_ = lane_.stream.get();
    }
    // Even on what looks like the same stream: handles are reused, and some mean one for each
    // thread.
    const Completion* ofSession = state_.onDevice ? state_.onDevice->last.get() : nullptr;
    for (const Completion* earlier : {lease_.previous(), ofSession}) {
      if (earlier == nullptr || earlier->isSettled()) continue;
      device_.check(device_.cuStreamWaitEvent(stream_, earlier->event().get(), 0),
                    "use the given stream");
    }
  }

  void prepareCapture() {
    if (entry_.description().reads_data != 0) {
      refuseCapture("a size or a branch of the model depends on the data of a tensor");
    }
    if (entry_.description().uses_seed != 0 && request_.options.seed == nullptr) {
      refuseCapture("every replay would draw the same random numbers; give a seed to allow that");
    }
    if (const std::string tensor = lane_.frame.findHostTensor(); !tensor.empty()) {
      refuseCapture(concat(tensor, " is on the host"));
    }
    stream_ = request_.options.stream;
    captured_ = std::make_shared<Resources>();
    *captured_ = {runtime_.kernels_, lane_.planner, weights_.memory};
    if (state_.onDevice) captured_->push_back(state_.onDevice->memory.memory);
    keepWithGraph(device_, *capture_, captured_);
  }

  /// Null means the allocator.
  ScratchPool* chooseScratch() {
    if (allocator_ != nullptr && (capture_ || allocator_->outputs_only == 0)) return nullptr;
    if (!capture_) return &lane_.scratch;
    // The graph may be replayed at any time, so it takes for good what the warm-up left in the
    // lane.
    Lane::Captured& last = lane_.captured;
    std::shared_ptr<ScratchPool> scratch = last.scratch.lock();
    if (!scratch || last.id != capture_->id || last.stream != stream_) {
      scratch = std::make_shared<ScratchPool>();
      if (lease_.previous() == nullptr) std::swap(*scratch, lane_.scratch);
      last = {capture_->id, stream_, scratch};
    }
    captured_->push_back(scratch);
    return scratch.get();
  }

  void enqueue(Call& call, Queue& queue, CallMemory& memory, uint64_t seed) {
    Frame& frame = lane_.frame;
    auto* word = static_cast<aotc_abi_cuda_failure*>(
        memory.scratch(sizeof(aotc_abi_cuda_failure) + Call::kCounterBytes));
    if (checksData()) {
      report_ = runtime_.reports_->take();
      if (captured_) captured_->push_back(report_);
      device_.check(device_.cuMemsetD8Async(word, 0, sizeof(*word), stream_), "start the call");
    }
    const uint64_t* givenSeed = request_.options.seed;
    const aotc_abi_call arguments{.inputs = frame.begin(queue, memory),
                                  .weights = weights_.data(),
                                  .state = state_.tensors.data(),
                                  .seed = givenSeed != nullptr ? *givenSeed : seed,
                                  .cuda_failure = word,
                                  .blocks = state_.blocks};
    if (const auto failure = call.run(entry_.function, arguments, checksData())) {
      if (state_.onDevice && !entry_.isGuard(*failure)) state_.torn = true;
      throw Error(Code::BadInput, entry_.explain(*failure, frame.inputs()));
    }

    frame.copyBack(true);
    if (capture_ || request_.observer != nullptr) queue.flush();
    submit(queue, arguments.seed);
    if (checksData()) {
      device_.check(device_.cuMemcpyDtoHAsync(&report_->failure, word, sizeof(*word), stream_),
                    "finish the call");
    }
    frame.copyBack(false);
  }

  void submit(Queue& queue, uint64_t seed) {
    const uint64_t key =
        mixHash(lane_.frame.hashOfShapes(), reinterpret_cast<uintptr_t>(state_.onDevice.get()));
    Varying varying;
    if (warms()) varying = lane_.frame.callersMemory();
    if (warms() && entry_.description().uses_seed != 0) varying.fresh.push_back({seed, 1});
    runtime_.graphLaunches_ += queue.submit(
        lane_.graphs, {.key = key,
                       .mayCapture = !runtime_.isWarm(key, warms()),
                       .varying = warms() ? &varying : nullptr,
                       .memoryVersion = lane_.scratch.version() + weights_.generation});
  }

  std::shared_ptr<Completion> complete(const CallMemory& memory) {
    Completion::Parts parts{.device = runtime_.device_,
                            .metadata = runtime_.metadata_,
                            .entry = &entry_.description(),
                            .log = runtime_.log_,
                            .report = report_};
    State* state = state_.onDevice.get();
    if (state != nullptr) parts.stateFailed = state->failed;
    if (capture_) {
      for (const auto& output : memory.cachedOutputs()) captured_->push_back(output);
      return std::make_shared<Completion>(std::move(parts));
    }

    if (request_.options.stream != nullptr) parts.failures = runtime_.failures_;
    parts.done = device_.makeEvent(kEventDisableTiming);
    device_.check(device_.cuEventRecord(parts.done.get(), stream_), "finish the call");
    for (const auto& output : memory.cachedOutputs()) output->written = parts.done;
    parts.held = lane_.scratch.takeRetired();
    parts.held.push_back(weights_);
    if (state != nullptr) {
      parts.held.push_back(state->memory);
      parts.previous = state->last;
    }
    auto completion = std::make_shared<Completion>(std::move(parts));
    if (state != nullptr) state->last = completion;
    if (request_.options.stream != nullptr) lease_.enqueued(stream_, completion);
    return completion;
  }

  Runtime& runtime_;
  const Device& device_;
  const Entry& entry_;
  const Request& request_;
  StateView& state_;
  const aotc_allocator* allocator_;
  std::optional<Capture> capture_;
  Lanes::Lease lease_;
  Lane& lane_;
  Weights weights_;
  void* stream_ = nullptr;
  std::shared_ptr<Report> report_;
  std::shared_ptr<Resources> captured_;
};

Runtime::Runtime(const Metadata& metadata, const aotc_abi_cuda_code& code, const Settings& settings,
                 const ForeignOperators& operators, BlockCache& hostMemory, ThreadPool& threads)
    : metadata_(metadata),
      operators_(operators),
      log_(std::make_shared<Log>(settings.log)),
      device_(std::make_shared<Device>(settings.ordinal)),
      outputs_(std::make_shared<OutputCache>(device_, settings.cacheBytes)),
      reports_(std::make_shared<ReportPool>(device_)),
      products_(metadata_, settings.vendors.policy == AOTC_VENDOR_REQUIRED, *log_),
      usesGraphs_(settings.graphs != 0),
      lanes_([this, limit = settings.graphs] {
        return std::make_unique<Lane>(device_, vendors_, limit);
      }) {
  const Device::Scope scope(*device_);
  releaseOrphans();
  kernels_ = std::make_shared<Kernels>(*device_, code, *log_);
  vendors_ = std::make_shared<Vendors>(
      device_, std::span(metadata->cuda_libraries, metadata->n_cuda_libraries), settings.vendors,
      *log_);
  services_.emplace(Services{*device_, *kernels_, hostMemory, threads});
}

Runtime::~Runtime() {
  const Device::Scope scope(*device_, std::nothrow);
  lanes_.drain();
  outputs_->close();
  releaseOrphans();
}

void Runtime::describe(aotc_model_info& info) const {
  info.errors += *failures_;
  const Lanes::Totals totals = lanes_.totals();
  info.scratch_bytes += totals.scratchBytes;
  info.cached_bytes += outputs_->idleBytes();
  info.device = device();
  info.device_target = kernels_->target().c_str();
  info.graphs = totals.graphs;
  info.graph_launches = graphLaunches_;
}

void Runtime::setWeights(const Pieces& weights) {
  const Device::Scope scope(*device_);
  Weights block{allocate(sizeOf(weights))};
  if (sizeOf(weights) != 0) {
    // So that it holds up no call.
    const Handle stream = device_->makeStream(kStreamNonBlocking);
    int result = kSuccess;
    std::byte* next = block.data();
    for (const Bytes piece : weights) {
      if (piece.empty() || result != kSuccess) continue;
      result = device_->cuMemcpyHtoDAsync(next, piece.data(), piece.size(), stream.get());
      next += piece.size();
    }
    device_->wait(stream.get());
    device_->check(result, "upload the weights");
  }
  lanes_.poll();
  const std::scoped_lock lock(weightsMutex_);
  block.generation = weights_.generation + 1;
  std::swap(weights_, block);
  warmKeys_.clear();
}

bool Runtime::isWarm(uint64_t key, bool warms) {
  const std::scoped_lock lock(weightsMutex_);
  if (warms) warmKeys_.insert(key);
  return warmKeys_.contains(key);
}

Runtime::Weights Runtime::weights() const {
  const std::scoped_lock lock(weightsMutex_);
  return weights_;
}

void Runtime::run(const Entry& entry, const Request& request, StateView& state, uint64_t seed,
                  const aotc_allocator* allocator) {
  const Device::Scope scope(*device_);
  Run(*this, entry, request, state, allocator).execute(seed);
}

std::shared_ptr<State> Runtime::makeState(size_t bytes) {
  const Device::Scope scope(*device_);
  return std::make_shared<State>(State{allocate(bytes)});
}

void Runtime::initialize(std::span<const StateTensor> tensors, std::span<void* const> addresses) {
  const Device::Scope scope(*device_);
  const DeviceBlock block = weights();
  const Handle stream = device_->makeStream(kStreamNonBlocking);
  int result = kSuccess;
  for (size_t i = 0; i < tensors.size() && result == kSuccess; ++i) {
    const StateTensor& tensor = tensors[i];
    if (tensor.bytes == 0) continue;
    result = tensor.offset ? device_->cuMemcpyDtoDAsync(addresses[i], block.data() + *tensor.offset,
                                                        tensor.bytes, stream.get())
                           : device_->cuMemsetD8Async(addresses[i], 0, tensor.bytes, stream.get());
  }
  device_->wait(stream.get());
  device_->check(result, "reset the state");
}

void Runtime::copy(const aotc_tensor& to, const aotc_tensor& from) {
  const Device::Scope scope(*device_);
  const Handle stream = device_->makeStream(kStreamDefault);
  Recording recording;
  Queue queue(*services_, recording, stream.get());
  queue.copy(to, from);
  queue.wait();
}

std::unique_ptr<aotc_buffer> Runtime::upload(const aotc_buffer& buffer, const Port& port) {
  const Device::Scope scope(*device_);
  auto uploaded = std::make_unique<aotc_buffer>(port.dtype, buffer.tensor.shape,
                                                port.dimensionOrder(), device());
  const DeviceBlock block = allocate(denseBytes(buffer.tensor));
  uploaded->hold(Block(block.data(), block.size, block.memory));
  copy(uploaded->tensor, buffer.tensor);
  return uploaded;
}

DeviceBlock Runtime::allocate(size_t bytes, ScratchPool* own) {
  try {
    return cuda::allocate(*device_, bytes);
  } catch (const Error& error) {
    if (error.code() != Code::OutOfMemory) throw;
  }
  lanes_.drain();
  outputs_->clear();
  if (own != nullptr) own->shrink();
  return cuda::allocate(*device_, bytes);
}

}  // namespace aotc::loader::cuda
