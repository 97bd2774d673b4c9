#include <algorithm>

#include "tests/cuda/emulator/driver/stream.h"
#include "tests/cuda/emulator/handles.h"

namespace emulator {
namespace {

struct Event {
  Context* context;
  bool timed;
  /// In nanoseconds, once it is reached.
  std::shared_ptr<int64_t> time;
  Marker marker;
  int64_t polls = 0;
  /// If it was last recorded in a capture.
  std::shared_ptr<Capture> capture;
  Clock clock;
};

Handles<CUevent, Event> events("event", counters.live_events, CUDA_ERROR_INVALID_HANDLE);

void record(Event& event, Stream& stream) {
  // Time is made up: a nanosecond for each instruction, and a microsecond for each event.
  // Libraries count their own.
  static int64_t reached = 0;
  const auto time = std::make_shared<int64_t>(-1);
  if (!stream.capture) {
    submit(stream, {CU_GRAPH_NODE_TYPE_EMPTY, [time] {
                      *time =
                          counters.instructions + counters.library_nanoseconds + 1000 * ++reached;
                    }});
  }
  event = {event.context, event.timed, time, stream.end(), 0, stream.capture, stream.clock};
}

void waitInCapture(Stream& stream, const Event& event) {
  Capture& capture = *event.capture;
  require(!capture.streams.empty(), CUDA_ERROR_CAPTURED_EVENT,
          "the event was last recorded in a capture that has ended");
  if (stream.isLegacy()) {
    invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream joins a capture");
  }
  if (stream.capture && stream.capture != event.capture) {
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge");
  }
  if (!stream.capture) capture.streams.push_back(stream.shared_from_this());
  stream.capture = event.capture;
  for (const auto& [other, count] : event.clock) {
    stream.clock[other] = std::max(stream.clock[other], count);
  }
}

Event& observable(CUevent handle) {
  Event& event = events[handle];
  event.context->check();
  if (event.capture) {
    invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT,
               "the event was last recorded in a capture");
  }
  return event;
}

}  // namespace

extern "C" {

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return driverCall([&] {
    out(event) = events.add(
        std::make_shared<Event>(Event{&currentContext(), !(flags & CU_EVENT_DISABLE_TIMING)}));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return driverCall([&] { events.remove(event); });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return driverCall([&] {
    Stream& found = findStream(stream);
    require(events[event].context == found.context, CUDA_ERROR_INVALID_HANDLE,
            "the event and the stream belong to different contexts");
    if (flags == CU_EVENT_RECORD_DEFAULT) return record(events[event], found);
    require(found.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "this flag needs a capture");
    submit(found, {.type = CU_GRAPH_NODE_TYPE_EVENT_RECORD,
                   .issue = [event](Stream& later) { record(events[event], later); }});
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return driverCall([&] {
    Stream& found = findStream(stream);
    const Event& awaited = events[event];
    if (flags == CU_EVENT_WAIT_EXTERNAL) {
      require(found.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "this flag needs a capture");
    } else if (awaited.capture) {
      return waitInCapture(found, awaited);
    } else if (found.capture) {
      if (!awaited.marker.stream) return;
      invalidate(*found.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                 "a capture waits for an event from outside it");
    }
    submit(found, {.type = CU_GRAPH_NODE_TYPE_WAIT_EVENT,
                   .issue = [event](Stream& later) { order(later, events[event].marker); }});
  });
}

CUresult cuEventQuery(CUevent event) {
  return driverCall([&] {
    Event& found = observable(event);
    poll(found.marker, found.polls);
    found.context->check();
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return driverCall([&] {
    const Event &first = observable(start), &last = observable(end);
    require(first.timed && first.time && last.timed && last.time, CUDA_ERROR_INVALID_HANDLE,
            "an event has no timing, or was never recorded");
    if (*first.time < 0 || *last.time < 0) fail(CUDA_ERROR_NOT_READY);
    out(milliseconds) = static_cast<float>(*last.time - *first.time) / 1e6F;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return driverCall([&] {
    const Event& found = observable(event);
    forbidUnsafeCall();
    ++counters.synchronizations;
    reach(found.marker);
    found.context->check();
  });
}

}  // extern "C"
}  // namespace emulator
