// Memory on a device. The driver is slow to give it, and waits for the whole device to take it
// back, so all of it is reused.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "loader/cuda/device.h"
#include "loader/format/abi_cuda.h"

namespace aotc::loader::cuda {

/// What the driver gives, and the libraries want of a workspace.
constexpr size_t kDeviceAlignment = 256;

/// Copies share the memory. It may be dropped with no Scope.
struct DeviceBlock {
  std::byte* data() const { return static_cast<std::byte*>(memory.get()); }

  std::shared_ptr<void> memory;
  size_t size = 0;
};

/// Never gives a null address, even for no bytes. Throws Error.
DeviceBlock allocate(const Device& device, size_t size);

/// Some way to allocate.
using Source = std::function<DeviceBlock(size_t size)>;

/// The temporary memory of calls that follow each other on the device, so that what one piece of
/// work has given back the next may take at once. Calls that ask alike get the same addresses.
class ScratchPool {
 public:
  void* take(size_t size, const Source& source);
  void giveBack(const void* data);
  /// Takes back all that the call took.
  void endCall();

  /// Keeps the blocks that this call takes, and gives them to every later call that asks alike,
  /// whatever is asked for in between.
  void pinThisCall() { isPinning_ = true; }
  void unpin();

  /// The blocks that it has outgrown, which must be kept until the work so far is done.
  std::vector<DeviceBlock> takeRetired();
  /// Frees what this call has not used. Earlier calls must be done.
  void shrink();
  size_t bytes() const;
  /// Counts the blocks that it has added, each of which may move what a call gets.
  uint64_t version() const { return version_; }

 private:
  struct Entry {
    DeviceBlock block;
    bool isTaken = false;
    bool isUsedByThisCall = false;
    bool isRetired = false;
    /// Since one needed a good part of it.
    int idleCalls = 0;
    /// Counts from 1 in the order of pinning, or is 0.
    uint64_t pinnedAt = 0;
  };

  Entry& choose(size_t size, const Source& source);

  std::vector<Entry> entries_;
  uint64_t version_ = 0;
  uint64_t pins_ = 0;
  bool isPinning_ = false;
};

/// The memory of outputs. One that is freed may still be read by the stream that made it, and so
/// serves only later calls on that stream. Any thread may use it.
class OutputCache : public std::enable_shared_from_this<OutputCache> {
 public:
  /// Of memory that is never reused.
  static constexpr uint64_t kNoStream = UINT64_MAX;
  /// Of calls that were given none.
  static constexpr uint64_t kOwnStreams = kNoStream - 1;

  struct Output {
    DeviceBlock block;
    uint64_t stream;
    /// It is not freed before this.
    SharedEvent written;
  };

  OutputCache(std::shared_ptr<const Device> device, size_t limit)
      : device_(std::move(device)), limit_(limit) {}

  /// The result may outlive the model, and be dropped with no Scope.
  std::shared_ptr<Output> take(size_t size, uint64_t stream, const Source& source);
  /// Frees the idle blocks.
  void clear();
  /// From now on it keeps none.
  void close();
  size_t idleBytes() const { return idleBytes_; }

 private:
  static constexpr size_t kMaxIdleBlocks = 256;

  void giveBack(Output output);
  void free(Output output) const;

  std::shared_ptr<const Device> device_;
  std::mutex mutex_;
  std::atomic<size_t> limit_;
  /// Oldest first.
  std::vector<Output> idle_;
  std::atomic<size_t> idleBytes_ = 0;
};

/// Where the device tells the host how a call went.
struct Report {
  aotc_abi_cuda_failure failure;
  /// For `aotc_abi_cuda_host::read`.
  int64_t value;
};

/// Reports in pinned memory, which a copy can fill without making the host wait. Any thread may
/// use it.
class ReportPool : public std::enable_shared_from_this<ReportPool> {
 public:
  explicit ReportPool(std::shared_ptr<const Device> device) : device_(std::move(device)) {}

  /// Zeroed. The result may outlive the model, and be dropped with no Scope.
  std::shared_ptr<Report> take();

 private:
  std::shared_ptr<const Device> device_;
  std::mutex mutex_;
  std::vector<Handle> slabs_;
  std::vector<Report*> idle_;
};

}  // namespace aotc::loader::cuda
