#include "loader/cuda/graph_maker.h"

namespace aotc::loader::cuda {

void GraphMaker::capture(const Recording& recording, Segment& segment) {
  // Graphs only save time. If one cannot be made, as when another thread waits for the whole device
  // during the capture, the steps are launched directly, and that reports any real fault.
  Handle executable = std::move(segment.executable);
  // A blocking stream's capture would bar every thread from the legacy stream.
  if (!stream_) stream_ = device_.makeStream(kStreamNonBlocking);
  if (device_.cuStreamBeginCapture(stream_.get(), kCaptureModeRelaxed) != kSuccess) return;
  bool isWhole = true;
  try {
    recording.issue(device_, segment.begin, segment.end, stream_.get());
  } catch (...) {
    isWhole = false;
  }
  void* raw = nullptr;
  if (device_.cuStreamEndCapture(stream_.get(), &raw) != kSuccess) return;
  const Handle graph = device_.own(raw, device_.cuGraphDestroy);
  if (!isWhole) return;

  GraphUpdateResult why{};
  if (executable && device_.cuGraphExecUpdate(executable.get(), graph.get(), &why) == kSuccess) {
    segment.executable = std::move(executable);
  } else if (device_.cuGraphInstantiateWithFlags(&raw, graph.get(), 0) == kSuccess) {
    segment.executable = device_.own(raw, device_.cuGraphExecDestroy);
  }
}

}  // namespace aotc::loader::cuda
