// A model on a GPU: all of it that its sessions share there.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_set>

#include "loader/cuda/lanes.h"
#include "loader/cuda/products.h"
#include "loader/foreign/operators.h"
#include "loader/names.h"
#include "loader/runtime/request.h"

namespace aotc::loader::cuda {

/// Any thread may use it, with no Scope. Functions throw Error.
class Runtime {
 public:
  struct Settings {
    /// Negative for the thread's current device.
    int ordinal;
    Vendors::Settings vendors;
    size_t graphs;
    size_t cacheBytes;
    Log log;
  };

  /// The references must outlast it.
  Runtime(const Metadata& metadata, const aotc_abi_cuda_code& code, const Settings& settings,
          const ForeignOperators& operators, BlockCache& hostMemory, ThreadPool& threads);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  /// Waits for the calls in flight.
  ~Runtime();

  aotc_device device() const { return device_->id(); }
  /// Adds what it knows.
  void describe(aotc_model_info& info) const;
  const Products& products() const { return products_; }

  /// Uploads a block of weights for later calls. A failure changes nothing.
  void setWeights(const Pieces& weights);

  /// The caller keeps other calls away from `state`, unless the model has none. `seed` is used if
  /// the request has none, and `allocator` may be null.
  void run(const Entry& entry, const Request& request, StateView& state, uint64_t seed,
           const aotc_allocator* allocator);

  // The rest wait for their work.

  std::shared_ptr<State> makeState(size_t bytes);
  /// Gives each tensor of the state its first value, from the current weights.
  void initialize(std::span<const StateTensor> tensors, std::span<void* const> addresses);
  /// As `Queue::copy`. It follows the legacy stream's work.
  void copy(const aotc_tensor& to, const aotc_tensor& from);
  /// A copy of a buffer from the host.
  std::unique_ptr<aotc_buffer> upload(const aotc_buffer& buffer, const Port& port);

 private:
  class Run;

  struct Weights : DeviceBlock {
    /// Counts the sets from 1.
    uint64_t generation = 0;
  };

  /// If memory is short it waits for the calls in flight, and frees what is then idle, including
  /// what the running call has not used of `own`, which may be null.
  DeviceBlock allocate(size_t bytes, ScratchPool* own = nullptr);
  Weights weights() const;
  /// Whether a call of this key has been warmed up, with the current weights. `warms` makes it so.
  bool isWarm(uint64_t key, bool warms);

  Metadata metadata_;
  const ForeignOperators& operators_;
  std::shared_ptr<const Log> log_;
  std::shared_ptr<const Device> device_;
  std::shared_ptr<const Kernels> kernels_;
  std::shared_ptr<const Vendors> vendors_;
  std::optional<Services> services_;
  std::shared_ptr<OutputCache> outputs_;
  std::shared_ptr<ReportPool> reports_;
  Products products_;
  /// Guards the next two.
  mutable std::mutex weightsMutex_;
  Weights weights_;
  std::unordered_set<uint64_t> warmKeys_;
  bool usesGraphs_;
  Lanes lanes_;
  std::atomic<uint64_t> graphLaunches_ = 0;
  /// Of the calls that failed after they had returned.
  std::shared_ptr<std::atomic<uint64_t>> failures_ = std::make_shared<std::atomic<uint64_t>>(0);
};

}  // namespace aotc::loader::cuda
