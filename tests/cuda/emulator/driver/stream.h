// Streams put work off for as long as they may: it is done only when something waits for it.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <thread>

#include "tests/cuda/emulator/driver/context.h"

namespace emulator {

struct KernelCall;

/// One piece of work, in a stream or a graph.
struct Node {
  CUgraphNodeType type;
  /// A Failure from this becomes the context's sticky error.
  std::function<void()> run;
  std::shared_ptr<const KernelCall> kernel;
  /// For the nodes of events, in place of `run`: called as the graph is launched.
  std::function<void(Stream&)> issue;
};

/// The point at which a stream has done `count` pieces of work.
struct Marker {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;
};

/// How many nodes of each captured stream come before some point.
using Clock = std::map<const Stream*, size_t>;

struct Capture {
  uint64_t id;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  CUgraph graph;
  /// The first is where it began.
  std::vector<std::shared_ptr<Stream>> streams;
  /// In the order of the calls, which is one that their dependencies allow.
  std::vector<Node> nodes;
  bool invalidated = false;
};

struct Stream : std::enable_shared_from_this<Stream> {
  struct Work {
    std::function<void()> run;
    std::vector<Marker> after;
  };

  Context* context = nullptr;
  /// Whether it is ordered with the legacy stream.
  bool blocking = true;
  std::deque<Work> queue;
  uint64_t done = 0;
  int64_t polls = 0;
  std::shared_ptr<Capture> capture;
  Clock clock;

  bool isLegacy() const { return this == context->legacy.get(); }
  Marker end() { return {shared_from_this(), done + queue.size()}; }
};

/// Checks the stream's context. The default streams are those of the current context.
Stream& findStream(CUstream handle);

/// The same, for work that needs the stream's context to be current.
Stream& currentStream(CUstream handle);

/// Enqueues `node`, or captures it.
void submit(Stream& stream, Node node);

/// Makes later work on `stream` wait.
void order(Stream& stream, const Marker& after);

/// These do the work, and count no synchronization.
void reach(const Marker& marker);
void drain(Context& context);

/// Waits for the stream, and fails if the context has.
void synchronize(Stream& stream);

/// Fails with CUDA_ERROR_NOT_READY until it has been asked often enough.
void poll(const Marker& marker, int64_t& polls);

// These fail, and invalidate the capture concerned.

[[noreturn]] void invalidate(Capture& capture, CUresult error, const char* why);
/// If the stream is being captured, or is the legacy stream while a blocking one is.
void forbidIfCapturing(Stream& stream);
/// For calls such as allocation: if the modes of this thread and of some capture prohibit them.
void forbidUnsafeCall();

/// A capture's graph exists from its start, and gets its nodes at the end.
CUgraph makeGraph();
void addNodes(CUgraph graph, std::vector<Node> captured);
void destroyGraph(CUgraph graph);

}  // namespace emulator
