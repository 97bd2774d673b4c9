// The end of a call that has been enqueued.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "loader/cuda/log.h"
#include "loader/cuda/memory.h"
#include "loader/format/metadata.h"

namespace aotc::loader::cuda {

/// Any thread may use it, with no Scope, and it may outlive its model.
class Completion {
 public:
  struct Parts {
    std::shared_ptr<const Device> device;
    /// Keeps `entry` alive.
    Metadata metadata;
    const schema::Entry* entry;
    /// Of a failure that nobody asked about.
    std::weak_ptr<const Log> log;
    /// Counts a failure, unless it is null because the call itself will throw.
    std::shared_ptr<std::atomic<uint64_t>> failures;
    /// Null if the call was captured.
    SharedEvent done;
    /// Null if no kernel makes checks.
    std::shared_ptr<Report> report;
    /// What the call uses until it is done.
    std::vector<DeviceBlock> held;
    /// For a model with state: the session's call before this, and its mark of failure.
    std::shared_ptr<Completion> previous;
    std::shared_ptr<std::atomic<bool>> stateFailed;
  };

  explicit Completion(Parts parts) : parts_(std::move(parts)) {}
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;
  ~Completion();

  const SharedEvent& event() const { return parts_.done; }
  bool isSettled() const { return isSettled_; }
  /// Does not wait. It needs a Scope.
  bool isDone() const;
  /// Waits, notes how the call went, and lets go of its memory.
  void settle() noexcept;
  /// Settles, and throws Error if the call failed. For a captured call it does not wait, and tells
  /// of the latest replay.
  void wait();

 private:
  void throwIfCheckFailed() const;

  Parts parts_;
  std::mutex mutex_;
  std::atomic<bool> isSettled_ = false;
  std::atomic<bool> isReported_ = false;
  std::exception_ptr error_;
};

/// A session's state tensors.
struct State {
  /// Waits for the session's calls. Says whether any has failed since this was last asked.
  bool settle();

  DeviceBlock memory;
  std::shared_ptr<Completion> last;
  std::shared_ptr<std::atomic<bool>> failed = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace aotc::loader::cuda

struct aotc_completion {
  std::shared_ptr<aotc::loader::cuda::Completion> call;
};
