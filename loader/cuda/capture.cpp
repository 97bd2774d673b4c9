#include "loader/cuda/capture.h"

#include <atomic>
#include <tuple>
#include <utility>

#include "loader/names.h"

namespace aotc::loader::cuda {
namespace {

struct Kept {
  std::shared_ptr<void> resource;
  Kept* next = nullptr;
};

/// The driver reports a graph's end on a thread of its own, which may not call it back.
std::atomic<Kept*> orphans = nullptr;

void orphan(void* pointer) {
  auto* kept = static_cast<Kept*>(pointer);
  kept->next = orphans.load();
  while (!orphans.compare_exchange_weak(kept->next, kept)) {
  }
}

}  // namespace

std::optional<Capture> captureOf(const Device& device, void* stream) {
  if (stream == nullptr) return {};
  int status = kCaptureStatusNone;
  Capture capture{};
  device.check(
      device.cuStreamGetCaptureInfo(stream, &status, &capture.id, &capture.graph, nullptr, nullptr),
      "use the given stream");
  if (status == kCaptureStatusNone) return {};
  if (status == kCaptureStatusActive) return capture;
  throw Error(Code::Device, "the stream is being captured, and an earlier error has ruined that");
}

void keepWithGraph(const Device& device, const Capture& capture, std::shared_ptr<void> resource) {
  constexpr std::string_view kAction = "tie memory to the captured graph";
  auto kept = std::make_unique<Kept>(Kept{std::move(resource)});
  void* object = nullptr;
  device.check(
      device.cuUserObjectCreate(&object, kept.get(), orphan, 1, kUserObjectNoDestructorSync),
      kAction);
  std::ignore = kept.release();
  const int result = device.cuGraphRetainUserObject(capture.graph, object, 1, kGraphUserObjectMove);
  if (result == kSuccess) return;
  device.cuUserObjectRelease(object, 1);
  device.fail(result, kAction);
}

void releaseOrphans() {
  if (orphans.load(std::memory_order_relaxed) == nullptr) return;
  for (Kept* kept = orphans.exchange(nullptr); kept != nullptr;) {
    delete std::exchange(kept, kept->next);
  }
}

}  // namespace aotc::loader::cuda
