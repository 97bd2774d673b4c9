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
#include "loader/frame.h"
#include "loader/library.h"
#include "loader/metadata.h"
#include "loader/signature.h"

namespace aotc::loader {

struct Entry : Signature {
  using Signature::Signature;

  /// The variant chosen for this machine.
  const Aotc__Format__Variant* variant = nullptr;
  aotc_abi_run function = nullptr;
};

struct StateTensor : Port {
  using Port::Port;

  Bytes initialValue;
};

/// One call's arguments.
struct Request {
  std::span<const aotc_argument> inputs;
  aotc_run_options options;
  std::span<aotc_buffer*> outputs;
};

/// A session's state tensors, as a call sees them.
struct StateView {
  std::vector<void*> tensors;
  /// A call stopped midway, and may have written some of them and not others.
  bool torn = false;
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
  std::span<const StateTensor> state() const { return state_; }
  const container::Container& container() const { return container_; }
  const std::string& metadataJson();
  aotc_model_info info() const;
  ThreadPool& pool() const { return *pool_; }
  BlockCache& cache() const { return *cache_; }

  /// The caller keeps other calls away from `state`, unless the model has none.
  void run(const Request& request, StateView& state);

 private:
  void prepare(const aotc_load_options& options);
  const Entry& findEntry(const char* name) const;
  void runIn(Frame& frame, const Request& request, StateView& state);
  uint64_t freshSeed();

  std::shared_ptr<ThreadPool> pool_;
  container::Container container_;
  Metadata metadata_;
  std::string contentId_;
  Bytes weights_;
  std::vector<Entry> entries_;
  std::vector<StateTensor> state_;
  std::optional<Library> library_;
  Executor executor_;
  std::shared_ptr<BlockCache> cache_;
  FramePool frames_;

  std::once_flag jsonMade_;
  std::string json_;
  std::atomic<uint64_t> seeds_ = 0;
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<uint64_t> errors_ = 0;
};

}  // namespace aotc::loader
