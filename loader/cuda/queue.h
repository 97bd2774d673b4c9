// One call's work on its way to a stream.
#pragma once

#include <vector>

#include "loader/cuda/graph_cache.h"
#include "loader/cuda/recording.h"
#include "loader/names.h"
#include "loader/runtime/block_cache.h"

namespace aotc::loader::cuda {

/// What a model gives to every queue.
struct Services {
  const Device& device;
  const Kernels& kernels;
  BlockCache& hostMemory;
  ThreadPool& threads;
};

/// Work is recorded, and issued as late as it can be. Functions throw Error.
class Queue {
 public:
  /// `recording` is only storage.
  Queue(const Services& services, Recording& recording, void* stream);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  /// Waits if a copy may still be using the host's memory.
  ~Queue();

  void* stream() const { return stream_; }
  Recording& recording() { return recording_; }

  /// Between tensors of one shape and dtype, of which one that faces the host is dense. What is
  /// uploaded does not wait for recorded work. A copy to or from the host lasts until `wait`.
  void copy(const aotc_tensor& to, const aotc_tensor& from);

  /// Puts what is recorded on the stream. The recording stays whole.
  void issue();
  /// Likewise, and then the plan, unless that throws.
  void tryPlan(const Plan& plan, const Operands& operands);
  /// Issues what is recorded, and forgets it.
  void flush();
  /// Likewise, through graphs if nothing has been forgotten. Returns how many it launched.
  size_t submit(GraphCache& graphs, const GraphCache::Request& request);
  /// Flushes, and waits for the stream.
  void wait();

  /// Whether any recorded work may have reached the stream.
  bool hasIssued() const { return hasIssued_; }
  bool usesHostMemory() const { return usesHostMemory_; }

 private:
  /// A dense copy of a tensor on the host, laid out as one on the device.
  struct Staged {
    Block block;
    aotc_tensor tensor;
    /// Where it goes after the wait, if its data is not null.
    aotc_tensor destination;
  };

  Staged& stageLike(const aotc_tensor& onDevice);

  Services services_;
  Recording& recording_;
  void* stream_;
  size_t issued_ = 0;
  bool isWhole_ = true;
  bool hasIssued_ = false;
  bool usesHostMemory_ = false;
  std::vector<Staged> staged_;
};

}  // namespace aotc::loader::cuda
