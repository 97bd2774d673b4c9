#include <utility>

#include "tests/cuda/emulator/driver/stream.h"

namespace emulator {
namespace {

auto& captures = *new std::vector<std::shared_ptr<Capture>>;
thread_local CUstreamCaptureMode threadMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

/// The capture that using `stream` would wait for, if it is the legacy stream.
Capture* implicitCapture(const Stream& stream) {
  if (!stream.isLegacy()) return nullptr;
  for (const auto& other : stream.context->streams) {
    if (other->blocking && other->capture) return other->capture.get();
  }
  return nullptr;
}

CUstreamCaptureStatus statusOf(const Stream& stream) {
  if (implicitCapture(stream)) fail(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

}  // namespace

void invalidate(Capture& capture, CUresult error, const char* why) {
  capture.invalidated = true;
  violate(error, "%s", why);
}

void forbidIfCapturing(Stream& stream) {
  if (stream.capture) {
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
               "this cannot be done to a stream that is being captured");
  }
  if (Capture* capture = implicitCapture(stream)) {
    invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
               "the legacy stream is used while a blocking stream is being captured");
  }
}

void forbidUnsafeCall() {
  if (threadMode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& capture : captures) {
    if (capture->thread == std::this_thread::get_id()
            ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
            : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && threadMode == capture->mode) {
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                 "this call is prohibited during a capture");
    }
  }
}

extern "C" {

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return driverCall([&] {
    Stream& found = findStream(stream);
    require(!found.isLegacy(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot be captured");
    require(!found.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is being captured already");
    require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE, "unknown mode");
    found.capture = captures.emplace_back(std::make_shared<Capture>(Capture{
        static_cast<uint64_t>(++counters.captures),
        mode,
        std::this_thread::get_id(),
        makeGraph(),
        {found.shared_from_this()},
    }));
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return driverCall([&] {
    out(graph) = nullptr;
    Stream& origin = findStream(stream);
    const std::shared_ptr<Capture> capture = origin.capture;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    if (capture->streams[0].get() != &origin) {
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began elsewhere");
    }
    require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                capture->thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    bool joined = true;
    Clock seen = origin.clock;
    for (const auto& member : std::exchange(capture->streams, {})) {
      joined &= seen[member.get()] == member->clock[member.get()];
      member->clock.clear();
      member->capture = nullptr;
    }
    std::erase(captures, capture);
    if (capture->invalidated || !joined) destroyGraph(capture->graph);
    if (capture->invalidated) fail(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a forked stream has not been joined");
    addNodes(capture->graph, std::move(capture->nodes));
    *graph = capture->graph;
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return driverCall([&] { out(status) = statusOf(findStream(stream)); });
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies,
                                   size_t* count) {
  return driverCall([&] {
    require(!dependencies && !count, CUDA_ERROR_NOT_SUPPORTED, "dependencies are not emulated");
    const Stream& found = findStream(stream);
    out(status) = statusOf(found);
    if (id && found.capture) *id = found.capture->id;
    if (graph && found.capture) *graph = found.capture->graph;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return driverCall([&] { std::swap(out(mode), threadMode); });
}

}  // extern "C"
}  // namespace emulator
