// What each call in flight has to itself.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "loader/cuda/capture.h"
#include "loader/cuda/completion.h"
#include "loader/cuda/frame.h"
#include "loader/cuda/graph_cache.h"
#include "loader/cuda/planner.h"

namespace aotc::loader::cuda {

/// Serves one call at a time on the host. On the device its calls follow each other, so the next
/// on the same stream can have it while the last is still running.
struct Lane {
  Lane(const std::shared_ptr<const Device>& device, std::shared_ptr<const Vendors> vendors,
       size_t graphLimit)
      : planner(std::make_shared<Planner>(device, std::move(vendors))),
        graphs(*device, graphLimit) {}

  ScratchPool scratch;
  std::shared_ptr<Planner> planner;
  GraphCache graphs;
  Recording recording;
  Frame frame;
  /// For calls that are given none. It follows the legacy stream's work, as the caller expects.
  Handle stream;
  /// Which set of weights its warm-ups were made with, counting from 1, or 0 if it has had none.
  uint64_t warmedFor = 0;

  /// The memory that it gave up to a capture, for later calls of the same capture and stream.
  struct Captured {
    uint64_t id = 0;
    void* stream = nullptr;
    std::weak_ptr<ScratchPool> scratch;
  } captured;
};

/// Any thread may use it.
class Lanes {
  struct Slot;

 public:
  class Lease {
   public:
    Lease(Lanes& owner, Slot& slot, std::shared_ptr<Completion> previous)
        : owner_(owner), slot_(slot), previous_(std::move(previous)) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    Lane& lane() const { return *slot_.lane; }
    /// The lane's last call, which the new one must follow, or null if it is done.
    const Completion* previous() const { return previous_.get(); }
    /// Says that the lane is in use on the device until `completion`.
    void enqueued(void* stream, std::shared_ptr<Completion> completion);

   private:
    Lanes& owner_;
    Slot& slot_;
    std::shared_ptr<Completion> previous_;
  };

  explicit Lanes(std::function<std::unique_ptr<Lane>()> make) : make_(std::move(make)) {}

  /// `stream` is null for a call that will wait. A capture may get a lane that is still in use on
  /// the device, by any stream. A warm-up never gets one that was warmed for another stream, unless
  /// there are very many.
  Lease take(void* stream, const std::optional<Capture>& capture, bool warms);
  /// Settles the calls that are done.
  void poll();
  /// Waits for the calls so far, and frees the memory of the lanes that are then idle.
  void drain();

  struct Totals {
    size_t scratchBytes = 0;
    size_t graphs = 0;
  };
  Totals totals() const;

 private:
  struct Slot {
    std::unique_ptr<Lane> lane;
    bool isLeased = false;
    uint64_t leasedAt = 0;
    /// The stream of the calls that are pending. It only guides the choice of a lane.
    void* stream = nullptr;
    /// That of the warm-ups, if there have been any.
    std::optional<void*> warmedOn;
    /// Oldest first.
    std::deque<std::shared_ptr<Completion>> pending;
    Totals totals;
  };

  Slot* choose(void* stream, const std::optional<Capture>& capture, bool warms) const;
  /// Frees the memory of the idle lanes for which `isUnused` holds. They keep their libraries'
  /// handles, since destroying one waits for the whole device.
  void trim(const std::function<bool(const Slot&)>& isUnused);
  void trimIfDue();

  std::function<std::unique_ptr<Lane>()> make_;
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Slot>> slots_;
  uint64_t leases_ = 0;
  uint64_t trimmedAt_ = 0;
};

}  // namespace aotc::loader::cuda
