#include "tests/cuda/emulator/driver/stream.h"

#include "tests/cuda/emulator/control.h"
#include "tests/cuda/emulator/handles.h"

namespace emulator {
namespace {

Handles<CUstream, Stream> streams("stream", counters.live_streams, CUDA_ERROR_INVALID_HANDLE);

std::shared_ptr<Stream> newStream(Context& context, bool blocking) {
  std::erase_if(context.streams,
                [](const auto& old) { return old.use_count() == 1 && old->queue.empty(); });
  auto stream = std::make_shared<Stream>();
  stream->context = &context;
  stream->blocking = blocking;
  return context.streams.emplace_back(stream);
}

Stream& perThreadStream(Context& context) {
  static auto& all = *new std::map<std::pair<std::thread::id, Context*>, std::shared_ptr<Stream>>;
  auto& stream = all[{std::this_thread::get_id(), &context}];
  if (!stream) stream = newStream(context, true);
  return *stream;
}

void enqueue(Stream& stream, Stream::Work work) {
  for (const auto& other : stream.context->streams) {
    if (other.get() == &stream || other->queue.empty()) continue;
    if (stream.isLegacy() ? other->blocking : stream.blocking && other->isLegacy()) {
      work.after.push_back(other->end());
    }
  }
  stream.queue.push_back(std::move(work));
  ++counters.pending_work;
}

}  // namespace

Stream& findStream(CUstream handle) {
  if (handle == CU_STREAM_PER_THREAD) return perThreadStream(currentContext());
  if (handle && handle != CU_STREAM_LEGACY) {
    streams[handle].context->check();
    return streams[handle];
  }
  Context& context = currentContext();
  if (!context.legacy) context.legacy = newStream(context, true);
  return *context.legacy;
}

Stream& currentStream(CUstream handle) {
  Stream& stream = findStream(handle);
  require(stream.context == &currentContext(), CUDA_ERROR_INVALID_HANDLE,
          "the stream does not belong to the current context");
  return stream;
}

void submit(Stream& stream, Node node) {
  if (stream.capture) {
    if (stream.capture->invalidated) fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    stream.capture->nodes.push_back(std::move(node));
    ++stream.clock[&stream];
    return;
  }
  forbidIfCapturing(stream);
  if (node.issue) return node.issue(stream);
  enqueue(stream, {std::move(node.run)});
}

void order(Stream& stream, const Marker& after) {
  if (after.stream && after.stream.get() != &stream && after.stream->done < after.count) {
    enqueue(stream, {nullptr, {after}});
  }
}

void reach(const Marker& marker) {
  while (marker.stream && marker.stream->done < marker.count) {
    Stream& stream = *marker.stream;
    for (const Marker& earlier : stream.queue.front().after) reach(earlier);
    const std::function<void()> run = std::move(stream.queue.front().run);
    stream.queue.pop_front();
    ++stream.done;
    --counters.pending_work;
    try {
      if (run && !stream.context->error) run();
    } catch (const Failure& failure) {
      report("on the device", failure);
      stream.context->error = static_cast<CUresult>(failure.code);
    }
  }
}

// The streams take turns, so that work which ought to have been ordered is interleaved.
void drain(Context& context) {
  auto busy = context.streams;
  for (;;) {
    std::erase_if(busy, [](const auto& stream) { return stream->queue.empty(); });
    if (busy.empty()) return;
    const auto& stream = busy[settings.seed ? randomNumber() % busy.size() : 0];
    reach({stream, stream->done + 1});
  }
}

void synchronize(Stream& stream) {
  forbidIfCapturing(stream);
  forbidUnsafeCall();
  ++counters.synchronizations;
  if (stream.isLegacy()) enqueue(stream, {});
  reach(stream.end());
  stream.context->check();
}

void poll(const Marker& marker, int64_t& polls) {
  forbidUnsafeCall();
  if (marker.stream && marker.stream->done < marker.count && ++polls < settings.polls) {
    fail(CUDA_ERROR_NOT_READY);
  }
  polls = 0;
  reach(marker);
}

extern "C" {

int emulated_cuda_drain() {
  const std::lock_guard guard(lock);
  int error = 0;
  for (Context& context : contexts) {
    drain(context);
    if (context.error) error = context.error;
  }
  return error;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return driverCall([&] {
    require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags");
    out(stream) = streams.add(newStream(currentContext(), flags == CU_STREAM_DEFAULT));
  });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int /*priority*/) {
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream) {
  return driverCall([&] {
    forbidIfCapturing(streams[stream]);
    streams.remove(stream);
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return driverCall([&] { out(context) = findStream(stream).context->handle(); });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return driverCall([&] {
    const Stream& found = findStream(stream);
    const bool isDefault = !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
    out(id) = isDefault ? reinterpret_cast<uintptr_t>(&found) : reinterpret_cast<uintptr_t>(stream);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return driverCall([&] { synchronize(findStream(stream)); });
}

CUresult cuStreamQuery(CUstream stream) {
  return driverCall([&] {
    Stream& found = findStream(stream);
    forbidIfCapturing(found);
    poll(found.end(), found.polls);
    found.context->check();
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return driverCall([&] {
    submit(findStream(stream), {CU_GRAPH_NODE_TYPE_HOST, [=] { runCallback(function, data); }});
  });
}

}  // extern "C"
}  // namespace emulator
