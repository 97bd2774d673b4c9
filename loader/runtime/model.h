// A loaded artifact: all that its sessions share.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "loader/cpu/frame.h"
#include "loader/foreign/operators.h"
#include "loader/format/container.h"
#include "loader/format/metadata.h"
#include "loader/names.h"
#include "loader/runtime/library.h"
#include "loader/runtime/request.h"
#include "loader/runtime/weight_block.h"
#include "loader/runtime/weight_recipe.h"

namespace aotc::loader {

namespace cuda {
class Choices;
class Runtime;
}  // namespace cuda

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
  /// What a session's state takes, in one piece.
  size_t stateBytes() const;
  /// 0 if it has no paged cache.
  int64_t blocks() const { return blocks_; }
  /// Returns `allocate(stateBytes())`. If that lacks memory, the error says what it was for.
  template <typename Allocate>
  auto allocateState(const Allocate& allocate) const {
    try {
      return allocate(stateBytes());
    } catch (const Error& error) {
      if (error.code() != Code::OutOfMemory || blocks_ == 0) throw;
      throw Error(Code::OutOfMemory, "no room for a cache of ", blocks_, " blocks: ", error.what());
    }
  }
  std::span<const aotc_file> files() const { return files_; }
  const std::string& metadataJson();
  aotc_model_info info() const;
  std::optional<aotc_product> product(size_t index) const;
  ThreadPool& pool() const { return *pool_; }
  BlockCache& cache() const { return *cache_; }

  bool isForGpu() const { return isForGpu_; }
  /// Opens it if that was deferred: on the device of `tensors`, unless one was chosen.
  cuda::Runtime& gpu(std::span<const aotc_argument> tensors = {});

  /// The libraries' algorithms that were loaded with it, or that warm-ups have timed.
  const cuda::Choices& choices() const { return *choices_; }

  /// Those that a call starting now would use. Throws Error if there are none yet.
  SharedWeights weights() const;
  bool hasWeights() const { return weights_.get() != nullptr; }
  /// A failure changes nothing. `files` are any that the tensors lie in.
  void setWeights(std::span<const aotc_argument> tensors, std::span<const Mapping> files = {});
  void loadWeights(const std::filesystem::path& checkpoint);

  /// With the current choices, and the current weights unless they are external. An artifact with
  /// several builds can be saved only with its own weights.
  void save(const std::filesystem::path& path, container::Format format) const;

  /// The caller keeps other calls away from `state`, unless the model has none.
  void run(const Request& request, StateView& state);

 private:
  void prepare(const aotc_load_options& options);
  void readWeights(const aotc_load_options& options);
  void describeState(const aotc_load_options& options);
  void chooseDevice(const aotc_load_options& options);
  Entry makeEntry(const schema::Entry& description) const;
  /// Checks what is the same on any device.
  const Entry& entryFor(const Request& request, const StateView& state) const;
  const aotc_allocator* allocatorFor(const Request& request) const;
  void runIn(Frame& frame, const Request& request, StateView& state);
  void runOnGpu(const Request& request, StateView& state);
  uint64_t freshSeed();

  std::shared_ptr<ThreadPool> pool_;
  container::Container container_;
  /// Of the build that was chosen.
  Metadata metadata_;
  bool hasOtherBuilds_ = false;
  std::string contentId_;
  const schema::Weights* weightsInfo_ = nullptr;
  /// The start of every block of weights.
  Bytes fixedWeights_;
  CurrentWeights weights_;
  std::vector<aotc_abi_run> preparations_;
  std::vector<Entry> entries_;
  std::vector<StateTensor> state_;
  int64_t blocks_ = 0;
  std::vector<aotc_file> files_;
  ForeignOperators operators_;
  std::optional<Library> library_;
  Executor executor_;
  std::shared_ptr<BlockCache> cache_;
  FramePool frames_;
  std::optional<aotc_allocator> allocator_;

  bool isForGpu_ = false;
  /// Those of its fields that are about the GPU.
  aotc_load_options gpuOptions_{};
  std::vector<std::filesystem::path> vendorFolders_;
  std::shared_ptr<cuda::Choices> choices_;
  /// Guards the opening of the GPU, and keeps its weights the same as the host's.
  RobustMutex gpuMutex_;
  std::unique_ptr<cuda::Runtime> ownedGpu_;
  std::atomic<cuda::Runtime*> gpu_ = nullptr;

  std::string json_;
  std::atomic<uint64_t> seeds_ = 0;
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<uint64_t> errors_ = 0;
  std::atomic<uint64_t> weightLoads_ = 0;
};

}  // namespace aotc::loader
