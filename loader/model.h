// A loaded artifact: all that its sessions share.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "loader/container.h"
#include "loader/foreign_operators.h"
#include "loader/frame.h"
#include "loader/library.h"
#include "loader/metadata.h"
#include "loader/signature.h"
#include "loader/weight_block.h"
#include "loader/weight_recipe.h"

namespace aotc::loader {

struct Entry : Signature {
  using Signature::Signature;

  /// The variant chosen for this machine.
  const schema::Variant* variant = nullptr;
  aotc_abi_run function = nullptr;
};

struct StateTensor : Port {
  using Port::Port;

  /// Of its first value, in the block of weights.
  size_t offset = 0;
  size_t bytes = 0;
};

/// One call's arguments.
struct Request {
  std::span<const aotc_argument> inputs;
  aotc_run_options options;
  std::span<aotc_buffer*> outputs;
  LaunchObserver* observer = nullptr;
};

/// A session's state tensors, as a call sees them.
struct StateView {
  std::vector<void*> tensors;
  /// A call stopped midway, and may have written some of them and not others.
  bool torn = false;
  /// For each tensor, whether the caller has written it since.
  std::vector<bool> restored;
};

/// Any thread may use it. Functions throw Error.
class Model {
 public:
  Model(const std::filesystem::path& path, const aotc_load_options& options);
  Model(Bytes image, const aotc_load_options& options);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  std::span<const Entry> entries() const { return entries_; }
  /// Null means the first.
  const Entry& findEntry(const char* name) const;
  std::span<const StateTensor> state() const { return state_; }
  const std::string& metadataJson();
  aotc_model_info info() const;
  ThreadPool& pool() const { return *pool_; }
  BlockCache& cache() const { return *cache_; }

  /// Those that a call starting now would use. Throws Error if there are none yet.
  SharedWeights weights() const;
  bool hasWeights() const { return weights_.get() != nullptr; }
  /// A failure changes nothing.
  void setWeights(std::span<const aotc_argument> tensors);
  void loadWeights(const std::filesystem::path& checkpoint);

  /// With the current weights, unless they are external.
  void save(const std::filesystem::path& path, container::Format format) const;

  /// The caller keeps other calls away from `state`, unless the model has none.
  void run(const Request& request, StateView& state);

 private:
  void prepare(const aotc_load_options& options);
  void readWeights();
  void runIn(Frame& frame, const Request& request, StateView& state);
  uint64_t freshSeed();

  std::shared_ptr<ThreadPool> pool_;
  container::Container container_;
  Metadata metadata_;
  std::string contentId_;
  const schema::Weights* weightsInfo_ = nullptr;
  /// The start of every block of weights.
  Bytes fixedWeights_;
  CurrentWeights weights_;
  std::vector<aotc_abi_run> preparations_;
  std::vector<Entry> entries_;
  std::vector<StateTensor> state_;
  ForeignOperators operators_;
  std::optional<Library> library_;
  Executor executor_;
  std::shared_ptr<BlockCache> cache_;
  FramePool frames_;

  std::once_flag jsonMade_;
  std::string json_;
  std::atomic<uint64_t> seeds_ = 0;
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<uint64_t> errors_ = 0;
  std::atomic<uint64_t> weightLoads_ = 0;
};

}  // namespace aotc::loader
