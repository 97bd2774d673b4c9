#include "loader/runtime/model.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "loader/cpu/host.h"
#include "loader/cuda/runtime.h"
#include "loader/foreign/calls.h"
#include "loader/names.h"
#include "loader/runtime/blocks.h"
#include "loader/runtime/builds.h"
#include "loader/runtime/checkpoint.h"
#include "loader/runtime/stop.h"
#include "loader/runtime/weight_match.h"

namespace aotc::loader {
namespace {

constexpr int kDefaultCacheMib = 256;
constexpr int kDefaultGraphs = 64;
constexpr uint64_t kCallsBetweenTrims = 1024;
/// Of one tensor. The metadata has too few for their sum to overflow.
constexpr uint64_t kMostStateBytes = uint64_t{1} << 38;

/// An option for which 0 means the default, and -1 none.
size_t countOf(int option, int byDefault) { return option == 0 ? byDefault : std::max(option, 0); }

const aotc_allocator* checked(const aotc_allocator* allocator) {
  if (allocator != nullptr &&
      (allocator->allocate == nullptr || allocator->deallocate == nullptr)) {
    throw Error(Code::BadInput, "an allocator needs both `allocate` and `deallocate`");
  }
  return allocator;
}

std::shared_ptr<ThreadPool> poolFor(const aotc_load_options& options) {
  // A host that brings its own threads wants none of ours.
  return ThreadPool::shared(options.parallel_for != nullptr ? 1 : options.threads);
}

/// The weights are verified later, when the metadata has told which of them are tables.
container::ReadOptions readOptionsFor(const aotc_load_options& options) {
  if (options.copy_weights != 0 && options.map_weights != 0) {
    throw Error(Code::BadInput, "`copy_weights` and `map_weights` exclude each other");
  }
  // A lease needs a thread.
  const bool copies = options.copy_weights != 0 || options.parallel_for != nullptr;
  const FileAccess access = copies ? FileAccess::Copy : FileAccess::Safe;
  return {.verifyWeights = false, .access = options.map_weights != 0 ? FileAccess::Map : access};
}

void checkSupported(const Metadata& metadata) {
  if (metadata->abi_version > AOTC_ABI_VERSION) {
    throw Error(Code::Incompatible, "the artifact needs ABI version ", metadata->abi_version,
                ", and this loader has version ", AOTC_ABI_VERSION, "; upgrade aotc");
  }
  std::string missing;
  for (const char* feature :
       std::span(metadata->required_features, metadata->n_required_features)) {
    if (std::ranges::count(kKnownFeatures, feature) != 0) continue;
    missing += concat(missing.empty() ? "" : ", ", feature);
  }
  if (!missing.empty()) {
    throw Error(Code::Incompatible, "the artifact needs features that this loader lacks: ", missing,
                "; upgrade aotc to ", metadata->compiler_version, " or later");
  }
  if (const std::string_view device = metadata->device; device != "cpu" && device != "cuda") {
    throw Error(Code::Incompatible, "the artifact is for the device '", metadata->device,
                "', and this loader supports only 'cpu' and 'cuda'");
  }
  if (metadata->n_entries == 0) throw Error(Code::Corrupt, "the artifact has no entry point");
}

/// For an entry point or a preparation.
template <typename Function>
const schema::Variant* chooseVariant(const Function& function) {
  std::string targets;
  for (const auto* variant : std::span(function.variants, function.n_variants)) {
    if (canRun(variant->target)) return variant;
    targets += concat(targets.empty() ? "" : ", ", variant->target);
  }
  throw Error(Code::Incompatible, "the artifact has code for ", targets, ", and this CPU is ",
              hostTarget(), "; export it again with a --target that this CPU has");
}

size_t sizeWithin(uint64_t blockBytes, const schema::State& state, const Port& port) {
  uint64_t size = port.dtype.bits / 8;
  bool overflows = false;
  for (const int64_t extent : std::span(port.min_shape, port.ndim)) {
    overflows |= __builtin_mul_overflow(size, extent, &size);
  }
  if (state.starts_as_zeros != 0) blockBytes = kMostStateBytes;
  if (state.rows_per_block != 0 && (overflows || size > blockBytes)) {
    throw Error(Code::OutOfMemory, "with so many blocks the state '", state.name, "' would be ",
                port.describe(), ", which is over the limit of ", kMostStateBytes >> 30, " GiB");
  }
  if (overflows || state.weights_offset > blockBytes || size > blockBytes - state.weights_offset) {
    throw Error(Code::Corrupt, "the state '", state.name, "' lies outside the artifact's weights");
  }
  return size;
}

std::string_view choicesIn(const container::Container& container) {
  const auto part =
      std::ranges::find(container.parts, cuda::Choices::kPart, &container::Part::name);
  return part != container.parts.end() ? textOf(part->pieces.at(0)) : "";
}

}  // namespace

Model::Model(const std::filesystem::path& path, const aotc_load_options& options)
    : pool_(poolFor(options)),
      container_(container::read(path, readOptionsFor(options), *pool_)),
      metadata_(container_.bytes(container::kMetadataPart)) {
  prepare(options);
}

Model::Model(Bytes image, const aotc_load_options& options)
    : pool_(poolFor(options)),
      container_(container::read(image, readOptionsFor(options), *pool_)),
      metadata_(container_.bytes(container::kMetadataPart)) {
  prepare(options);
}

// Outputs keep the cache alive, but must not keep idle memory with it.
Model::~Model() { cache_->close(); }

void Model::prepare(const aotc_load_options& options) {
  hasOtherBuilds_ = metadata_->n_other_builds != 0;
  metadata_ = chooseBuild(metadata_, options);
  checkSupported(metadata_);
  chooseDevice(options);
  if (options.allocator != nullptr) allocator_ = *checked(options.allocator);
  contentId_ = container_.contentId();
  readWeights(options);
  for (const auto* entry : std::span(metadata_->entries, metadata_->n_entries)) {
    Entry& made = entries_.emplace_back(makeEntry(*entry));
    for (const auto* special : std::span(entry->specializations, entry->n_specializations)) {
      made.specializations.push_back(makeEntry(*special));
    }
  }
  describeState(options);
  files_ = listFiles(metadata_, container_);
  choices_ = std::make_shared<cuda::Choices>(choicesIn(container_));
  operators_ = ForeignOperators(metadata_, options);

  // Only now may any of the artifact's code run.
  library_.emplace(container_.part(container::kCodePart).pieces);
  const auto link = [this](Entry& entry) {
    entry.function = library_->function(entry.variant->function);
  };
  for (Entry& entry : entries_) {
    link(entry);
    std::ranges::for_each(entry.specializations, link);
  }
  for (const auto* step : std::span(weightsInfo_->preparations, weightsInfo_->n_preparations)) {
    preparations_.push_back(library_->function(chooseVariant(*step)->function));
  }

  executor_ = {pool_.get(), options.parallel_for, options.parallel_context};
  cache_ = std::make_shared<BlockCache>(countOf(options.cache_mib, kDefaultCacheMib) << 20);
  std::random_device random;
  seeds_ = std::uniform_int_distribution<uint64_t>()(random);
  if (options.weights != nullptr) loadWeights(options.weights);
  if (isForGpu_ && options.defer_device == 0) gpu();
}

void Model::describeState(const aotc_load_options& options) {
  blocks_ = chooseBlocks(metadata_, options.blocks);
  for (const auto* state : std::span(metadata_->state, metadata_->n_state)) {
    StateTensor& tensor = state_.emplace_back(*state, isForGpu_, blocks_);
    if (state->starts_as_zeros == 0) tensor.offset = state->weights_offset;
    tensor.bytes = sizeWithin(weightsInfo_->bytes, *state, tensor);
  }
  // A trial, which touches no page. The default gets none, since it may be meant for another
  // machine.
  if (options.blocks != 0 && !isForGpu_) allocateState(Mapping::anonymous);
}

size_t Model::stateBytes() const {
  size_t size = 0;
  for (const StateTensor& tensor : state_) size += tensor.room();
  return size;
}

Entry Model::makeEntry(const schema::Entry& description) const {
  Entry entry(description, isForGpu_);
  entry.variant = chooseVariant(description);
  return entry;
}

void Model::chooseDevice(const aotc_load_options& options) {
  isForGpu_ = std::string_view(metadata_->device) == "cuda";
  if (options.vendor_libraries < 0 || options.vendor_libraries > AOTC_VENDOR_OFF) {
    throw Error(Code::BadInput, "`vendor_libraries` cannot be ", options.vendor_libraries);
  }
  gpuOptions_ = options;
  vendorFolders_.assign(options.vendor_folders,
                        options.vendor_folders + options.vendor_folder_count);
  if (options.device.type == 0) gpuOptions_.device.id = -1;
}

cuda::Runtime& Model::gpu(std::span<const aotc_argument> tensors) {
  if (cuda::Runtime* opened = gpu_.load(std::memory_order_acquire)) return *opened;
  const std::scoped_lock lock(gpuMutex_);
  checkFiles(container_.storage);
  if (ownedGpu_) return *ownedGpu_;
  cuda::Runtime::Settings settings{
      .ordinal = gpuOptions_.device.id,
      .vendors = {static_cast<aotc_vendor_libraries>(gpuOptions_.vendor_libraries), vendorFolders_,
                  choices_},
      .graphs = countOf(gpuOptions_.graphs, kDefaultGraphs),
      .cacheBytes = countOf(gpuOptions_.cache_mib, kDefaultCacheMib) << 20,
      .log = {gpuOptions_.log, gpuOptions_.log_context}};
  for (const aotc_argument& argument : tensors) {
    if (settings.ordinal < 0 && isOnGpu(argument.tensor)) {
      settings.ordinal = argument.tensor.device.id;
    }
  }
  auto opened = std::make_unique<cuda::Runtime>(metadata_, library_->cudaCode(), settings,
                                                operators_, *cache_, *pool_);
  if (const SharedWeights weights = weights_.get()) opened->setWeights(weights->pieces());
  ownedGpu_ = std::move(opened);
  gpu_.store(ownedGpu_.get(), std::memory_order_release);
  return *ownedGpu_;
}

void Model::readWeights(const aotc_load_options& options) {
  const Pieces stored = storedWeights(metadata_, container_);
  weightsInfo_ = metadata_->weights;
  const Pieces tables = tablesIn(stored[0], *weightsInfo_);
  if (container_.mapsWeights) std::ranges::for_each(tables, expectFewPages);
  if (options.skip_weight_checksum == 0) verifyWeights(container_, tables, *pool_);
  fixedWeights_ = stored[0].first(weightsInfo_->fixed_bytes);
  if (weightsInfo_->external != 0) return;
  weights_.set(std::make_shared<WeightBlock>(stored, fixedWeights_.size()));
}

SharedWeights Model::weights() const {
  checkFiles(container_.storage);
  if (SharedWeights weights = weights_.get()) return weights;
  throw Error(Code::BadInput, "the model was exported with --weights external, and has none yet; ",
              "give it a checkpoint when loading it, or through load_weights");
}

void Model::setWeights(std::span<const aotc_argument> tensors, std::span<const Mapping> files) {
  checkFiles(container_.storage);
  const WeightRecipe recipe(*weightsInfo_);
  const MatchedWeights matched(*weightsInfo_, tensors, *pool_);
  auto block = std::make_shared<WeightBlock>(
      recipe.make(matched.tensors(), fixedWeights_, preparations_, executor_));
  checkFiles(files);
  std::unique_lock lock(gpuMutex_, std::defer_lock);
  if (isForGpu_) lock.lock();
  if (ownedGpu_) ownedGpu_->setWeights(block->pieces());
  weights_.set(std::move(block));
  ++weightLoads_;
}

void Model::loadWeights(const std::filesystem::path& checkpoint) {
  try {
    const Checkpoint saved = readCheckpoint(checkpoint);
    std::vector<aotc_argument> tensors(saved.tensors.size());
    std::ranges::transform(saved.tensors, tensors.begin(), &SavedTensor::argument);
    setWeights(tensors, saved.files);
  } catch (const Error& error) {
    throw Error(error.code(), checkpoint.string(), ": ", error.what());
  }
}

void Model::save(const std::filesystem::path& path, container::Format format) const {
  checkFiles(container_.storage);
  const SharedWeights weights = weights_.get();
  container::Container saved{.parts = container_.parts};
  if (weightsInfo_->external == 0 && !weights->isEmbedded()) {
    if (hasOtherBuilds_) {
      throw Error(Code::BadInput,
                  "the artifact cannot be saved with the weights that were loaded, ",
                  "since its other devices or ranks do not have them; bundle it again instead");
    }
    auto& part = *std::ranges::find(saved.parts, container::kWeightsPart, &container::Part::name);
    part.pieces = {weights->bytes()};
    part.digest = digestOf(part.pieces, *pool_);
  }
  const std::string choices = choices_->text();
  std::erase_if(saved.parts, [](const auto& part) { return part.name == cuda::Choices::kPart; });
  if (!choices.empty()) {
    const Pieces pieces = {bytesOf(choices)};
    saved.parts.push_back({std::string(cuda::Choices::kPart), pieces, digestOf(pieces, *pool_)});
  }
  if (weights && !isForGpu_) saved.hints.tables = tablesIn(weights->bytes(), *weightsInfo_);
  container::save(saved, path, format);
}

const std::string& Model::metadataJson() {
  const auto lock = holdOffForks();
  if (json_.empty()) json_ = metadata_.toJson();
  return json_;
}

aotc_model_info Model::info() const {
  const bool binary = container_.format == container::Format::Binary;
  aotc_model_info info{.struct_bytes = sizeof(aotc_model_info),
                       .content_id = contentId_.c_str(),
                       .target = entries_.front().variant->target,
                       .format = binary ? AOTC_FORMAT_BINARY : AOTC_FORMAT_UNPACKED,
                       .threads = executor_.parallelFor != nullptr ? 0 : pool_->threads(),
                       .calls = calls_,
                       .errors = errors_,
                       .weight_bytes = weights_.get() ? weightsInfo_->bytes : 0,
                       .scratch_bytes = frames_.bytes(),
                       .cached_bytes = cache_->idleBytes(),
                       .weight_loads = weightLoads_,
                       .device = isForGpu_ ? aotc_device{AOTC_CUDA, -1} : aotc_device{AOTC_CPU, 0},
                       .device_target = "",
                       .blocks = blocks_};
  if (const cuda::Runtime* opened = gpu_) opened->describe(info);
  return info;
}

std::optional<aotc_product> Model::product(size_t index) const {
  const cuda::Runtime* opened = gpu_;
  return opened != nullptr ? opened->products().at(index) : std::nullopt;
}

const Entry& Model::findEntry(const char* name) const {
  if (name == nullptr) return entries_.front();
  for (const Entry& entry : entries_) {
    if (std::string_view(entry.name) == name) return entry;
  }
  throw Error(Code::BadInput, "there is no entry point '", name, "'; the entry points are ",
              listNames(entries_));
}

void Model::run(const Request& request, StateView& state) {
  if (isForGpu_) return runOnGpu(request, state);
  std::unique_ptr<Frame> frame = frames_.take();
  if (!frame) frame = std::make_unique<Frame>(cache_, *pool_);
  const auto end = [&] {
    frame->clear();
    frames_.put(std::move(frame));
    if (++calls_ % kCallsBetweenTrims == 0) {
      frames_.trim();
      cache_->trim();
    }
  };
  try {
    runIn(*frame, request, state);
  } catch (...) {
    end();
    ++errors_;
    throw;
  }
  end();
}

const Entry& Model::entryFor(const Request& request, const StateView& state) const {
  if (state.torn) {
    throw Error(Code::BadInput, "an earlier call failed midway, and may have left the session's ",
                "state half written; reset the session, or write all of its state");
  }
  checkStop(request.options);
  const Entry& entry = findEntry(request.options.entry).specializedFor(request.inputs);
  if (request.outputs.size() != entry.output_count) {
    throw Error(Code::BadInput, "there is room for ", request.outputs.size(),
                " outputs, but the entry point has ", entry.output_count);
  }
  return entry;
}

const aotc_allocator* Model::allocatorFor(const Request& request) const {
  if (request.options.allocator != nullptr) return checked(request.options.allocator);
  return allocator_ ? &*allocator_ : nullptr;
}

void Model::runOnGpu(const Request& request, StateView& state) {
  try {
    if (state.onDevice && *state.onDevice->failed) state.torn = true;
    const Entry& entry = entryFor(request, state);
    weights();  // Throws if there are none.
    gpu(request.inputs).run(entry, request, state, freshSeed(), allocatorFor(request));
  } catch (...) {
    ++calls_;
    ++errors_;
    throw;
  }
  if (++calls_ % kCallsBetweenTrims == 0) cache_->trim();
}

void Model::runIn(Frame& frame, const Request& request, StateView& state) {
  const aotc_run_options& options = request.options;
  const Entry& entry = entryFor(request, state);
  if (options.stream != nullptr) {
    throw Error(Code::BadInput, "the model runs on the CPU, and takes no stream");
  }
  const SharedWeights held = weights();
  const aotc_abi_call arguments{
      .inputs = frame.begin(entry, request.inputs, options, allocatorFor(request)),
      .weights = held->bytes().data(),
      .state = state.tensors.data(),
      .seed = options.seed != nullptr ? *options.seed : freshSeed(),
      .blocks = state.blocks};

  const auto setTorn = [&](bool torn) {
    if (!state_.empty()) state.torn = torn;
  };
  ForeignCalls foreign(operators_, frame);
  setTorn(true);
  const std::optional<Failure> failure =
      Call(executor_, frame.scratch(), &frame)
          .run(entry.function, arguments, request.observer, &foreign, &options);
  checkFiles(container_.storage);
  setTorn(failure && !entry.isGuard(*failure) &&
          siteOf(*failure, {entry.description().sites, entry.description().n_sites})
                  .precedes_state_writes == 0);
  if (failure) throw Error(Code::BadInput, entry.explain(*failure, frame.inputs()));
  frame.finish(request.outputs);
}

uint64_t Model::freshSeed() {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  // The clock tells apart the children of a fork, whose counters are equal.
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  return seeds_.fetch_add(kGoldenRatio, std::memory_order_relaxed) ^ static_cast<uint64_t>(now);
}

}  // namespace aotc::loader
