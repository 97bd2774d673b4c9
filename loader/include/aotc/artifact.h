// Loads and runs compiled models. Header-only C++17 over <aotc/aotc.h>, so that no C++ ABI crosses
// the library's edge. Failures throw aotc::Error. docs/api.md is the manual.
#ifndef AOTC_ARTIFACT_H
#define AOTC_ARTIFACT_H

#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "aotc.h"
#include "operator.h"
#include "tensor.h"

namespace aotc {

enum class Format { Binary = AOTC_FORMAT_BINARY, Unpacked = AOTC_FORMAT_UNPACKED };

/// A foreign operator. See `aotc_operator`.
struct Operator {
  std::string schema;
  /// Fails the model's call by throwing.
  std::function<void(aotc_operator_call&)> call;
};

enum class VendorLibraries {
  Preferred = AOTC_VENDOR_PREFERRED,
  Required = AOTC_VENDOR_REQUIRED,
  Off = AOTC_VENDOR_OFF
};

/// See `aotc_load_options`.
struct LoadOptions {
  int threads = 0;
  bool verifyWeights = true;
  bool copyWeights = false;
  int cacheMib = 256;
  void (*parallelFor)(void* context, aotc_task task, const void* closure, int64_t count) = nullptr;
  void* parallelContext = nullptr;
  /// A checkpoint to load at once, as `load_weights` would.
  std::filesystem::path weights;
  /// By a name such as "ns.rotate.default". The others are looked for in libtorch.
  std::map<std::string, Operator> operators;
  std::vector<std::filesystem::path> opLibraries;
  std::optional<aotc_allocator> allocator;
  /// Null means standard error.
  void (*log)(void* context, const char* message) = nullptr;
  void* logContext = nullptr;
  /// By default the artifact's first.
  std::optional<Device> device;
  bool deferDevice = false;
  VendorLibraries vendorLibraries = VendorLibraries::Preferred;
  /// 0 turns CUDA graphs off.
  int graphs = 64;
  int rank = 0;
  /// Where to look first for cuBLASLt, cuDNN and cuFFT.
  std::vector<std::filesystem::path> vendorFolders;
  /// A promise that nobody will write to the file in place.
  bool mapWeights = false;
  /// Of a paged cache. 0 means the artifact's default.
  int64_t blocks = 0;
};

/// A tensor for the port of that name, or without a name for the port at its own position.
struct Argument {
  Argument(Tensor value) : tensor(std::move(value)) {}
  Argument(std::string port, Tensor value) : name(std::move(port)), tensor(std::move(value)) {}

  std::string name;
  Tensor tensor;
};

struct RunOptions {
  /// Empty means the first.
  std::string entry;
  /// Memory for some or all outputs, each of exactly the output's shape.
  std::vector<Argument> outputs;
  /// Keys the call's random numbers. Without one, every call draws afresh.
  std::optional<uint64_t> seed;
  /// Takes the place of the model's.
  std::optional<aotc_allocator> allocator;
  /// A CUstream or cudaStream_t, where null is the default stream. With one, the call is only
  /// enqueued, and `Outputs::wait` reports how it went.
  std::optional<void*> stream;
  /// Chooses algorithms by timing, and captures CUDA graphs, so that no later such call does.
  bool warm = false;
  /// Any thread may set it, to stop the call before its next kernel. It must outlast the call.
  const std::atomic<bool>* cancelled = nullptr;
  /// Likewise stops it.
  std::optional<std::chrono::steady_clock::time_point> deadline;
};

/// An input, an output or a state tensor. See `aotc_port`.
struct Port {
  std::string name;
  DType dtype;
  Shape minShape;
  Shape maxShape;
  Shape exampleShape;
  std::vector<int32_t> order;
  bool scalar;
  bool written;
};

struct Entry {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

/// See `aotc_product`.
struct Product {
  std::string entry;
  std::string node;
  std::string module;
  std::string source;
  std::string library;
  uint64_t libraryRuns;
  uint64_t ownRuns;
  std::string reason;
};

/// See `aotc_model_info`.
struct Info {
  std::string contentId;
  std::string target;
  Format format;
  int threads;
  uint64_t calls;
  uint64_t errors;
  uint64_t weightBytes;
  uint64_t scratchBytes;
  uint64_t cachedBytes;
  uint64_t weightLoads;
  Device device;
  std::string deviceTarget;
  uint64_t graphs;
  uint64_t graphLaunches;
  std::vector<Product> products;
  int64_t blocks;
};

namespace detail {

inline Port portOf(const aotc_port& port) {
  const auto shape = [&port](const int64_t* sizes) { return Shape(sizes, sizes + port.ndim); };
  return {port.name,
          fromC(port.dtype),
          shape(port.min_shape),
          shape(port.max_shape),
          shape(port.example_shape),
          {port.order, port.order + port.ndim},
          port.scalar != 0,
          port.written != 0};
}

inline Entry entryOf(const aotc_entry& raw) {
  Entry entry{raw.name, {}, {}};
  for (size_t i = 0; i < raw.input_count; ++i) entry.inputs.push_back(portOf(*raw.inputs[i]));
  for (size_t i = 0; i < raw.output_count; ++i) entry.outputs.push_back(portOf(*raw.outputs[i]));
  return entry;
}

template <typename Named>
size_t positionOf(const std::vector<Named>& items, std::string_view name) {
  size_t position = 0;
  while (position < items.size() && items[position].name != name) ++position;
  return position;
}

template <typename Named>
[[noreturn]] void throwUnknown(const std::string& kind, std::string_view name,
                               const std::vector<Named>& items) {
  std::string message =
      "there is no " + kind + " '" + std::string(name) + "'; the " + kind + "s are";
  for (const Named& item : items)
    message += (&item == items.data() ? " '" : ", '") + std::string(item.name) + "'";
  throw Error(AOTC_BAD_INPUT, items.empty() ? message + " none" : message);
}

inline size_t outputPosition(const Entry& entry, std::string_view name) {
  if (const size_t position = positionOf(entry.outputs, name); position < entry.outputs.size()) {
    return position;
  }
  for (size_t position = 0; position < entry.outputs.size(); ++position) {
    if (name == "output_" + std::to_string(position)) return position;
  }
  throwUnknown("output", name, entry.outputs);
}

inline aotc_argument toC(const Tensor& tensor, const char* name = nullptr) {
  return {name, tensor.raw(), tensor.writable() ? uint64_t{AOTC_WRITABLE} : 0};
}

inline aotc_argument toC(const Argument& argument) {
  return toC(argument.tensor, argument.name.empty() ? nullptr : argument.name.c_str());
}

inline int32_t callOperator(void* context, aotc_operator_call* call) noexcept {
  try {
    static_cast<Operator*>(context)->call(*call);
    return 0;
  } catch (const std::exception& error) {
    call->explain(call, error.what());
  } catch (...) {
    call->explain(call, "it threw an exception");
  }
  return 1;
}

inline const char* findOperator(void* context, const char* name, aotc_operator* found) noexcept {
  try {
    const auto& operators = static_cast<const LoadOptions*>(context)->operators;
    if (operators.count(name) == 0) return nullptr;
    auto* own = new Operator(operators.at(name));
    found->call = callOperator;
    found->context = own;
    found->release = [](void* copy) { delete static_cast<Operator*>(copy); };
    found->schema = own->schema.c_str();
    return nullptr;
  } catch (...) {
    return "its callback cannot be copied";
  }
}

inline std::vector<Product> productsOf(const aotc_model* model) {
  std::vector<Product> products;
  aotc_product raw{};
  raw.struct_bytes = sizeof(raw);
  while (aotc_model_get_product(model, products.size(), &raw) != 0) {
    products.push_back({raw.entry, raw.node, raw.module, raw.source, raw.library, raw.library_runs,
                        raw.own_runs, raw.reason});
  }
  return products;
}

/// The options, and the arrays that they point to.
struct RawLoadOptions : aotc_load_options {
  std::vector<const char*> libraries;
  std::vector<const char*> folders;
};

}  // namespace detail

/// The results of a call. They outlive later calls, and the model.
class Outputs {
 public:
  const Tensor& operator[](size_t position) const {
    if (position >= size()) {
      throw Error(AOTC_BAD_INPUT, "there is no output " + std::to_string(position));
    }
    return begin()[position];
  }
  /// `output_0`, `output_1` and so on name every output.
  const Tensor& operator[](std::string_view name) const {
    return begin()[detail::outputPosition(*entry_, name)];
  }

  /// Waits for a call that was given a stream, and throws if it failed. See `aotc_completion_wait`.
  void wait() const { detail::check(aotc_completion_wait(completion_.get())); }

  size_t size() const { return tensors_.size(); }
  const Tensor* begin() const { return tensors_.data(); }
  const Tensor* end() const { return begin() + size(); }

 private:
  friend class Session;
  explicit Outputs(std::shared_ptr<const Entry> entry)
      : entry_(std::move(entry)), tensors_(entry_->outputs.size()) {}

  std::shared_ptr<const Entry> entry_;
  detail::SmallArray<Tensor> tensors_;
  std::shared_ptr<aotc_completion> completion_;
};

/// A model with a state of its own. Copies refer to the same session, and keep the model loaded.
/// Any thread may use it; if the model has state, calls take turns.
class Session {
 public:
  Outputs run(std::initializer_list<Argument> inputs, const RunOptions& options = {}) const {
    return call(options.entry, inputs, options);
  }
  /// `inputs` is a container of Tensor or of Argument.
  template <typename Inputs, typename = decltype(detail::toC(*std::declval<Inputs>().begin()))>
  Outputs run(const Inputs& inputs, const RunOptions& options = {}) const {
    return call(options.entry, inputs, options);
  }
  /// Donates the inputs, which are Tensors or Arguments: each is dropped after its last use.
  template <typename Input, typename = decltype(detail::toC(std::declval<Input>()))>
  Outputs run(std::vector<Input>&& inputs, const RunOptions& options = {}) const {
    std::vector<Input> donated = std::move(inputs);
    const auto drop = [](void* context, size_t position) {
      tensorOf(static_cast<Input*>(context)[position]) = Tensor();
    };
    return call(options.entry, donated, options, drop, donated.data());
  }
  Outputs run(const std::string& entry, std::initializer_list<Argument> inputs) const {
    return call(entry, inputs, {});
  }

  /// Gives the state its first values: those of the export, or of the last weights loaded.
  void reset() const { detail::check(aotc_session_reset(session_.get())); }

  /// A copy of one state tensor.
  Tensor read(const std::string& name) const {
    aotc_buffer* value = nullptr;
    detail::check(aotc_session_read(session_.get(), name.c_str(), &value));
    return Tensor::adopt(value);
  }

  void write(const std::string& name, const Tensor& value) const {
    const aotc_tensor raw = value.raw();
    detail::check(aotc_session_write(session_.get(), name.c_str(), &raw));
  }

  const std::vector<Entry>& entries() const { return *entries_; }

  /// An empty name means the first.
  const Entry& entry(std::string_view name = {}) const {
    const size_t position = name.empty() ? 0 : detail::positionOf(entries(), name);
    if (position == entries().size()) detail::throwUnknown("entry point", name, entries());
    return entries()[position];
  }

 private:
  friend class CompiledArtifact;
  Session(std::shared_ptr<aotc_session> session, std::shared_ptr<const std::vector<Entry>> entries)
      : session_(std::move(session)), entries_(std::move(entries)) {}

  static Tensor& tensorOf(Tensor& tensor) { return tensor; }
  static Tensor& tensorOf(Argument& argument) { return argument.tensor; }

  template <typename Inputs>
  Outputs call(const std::string& name, const Inputs& inputs, const RunOptions& options,
               void (*release)(void*, size_t) = nullptr, void* context = nullptr) const {
    const Entry& entry = this->entry(name);
    detail::SmallArray<aotc_argument> arguments(inputs.size() + options.outputs.size());
    const auto convert = [](const auto& argument) { return detail::toC(argument); };
    aotc_argument* given = std::transform(inputs.begin(), inputs.end(), arguments.data(), convert);
    std::transform(options.outputs.begin(), options.outputs.end(), given, convert);
    aotc_run_options raw{};
    raw.struct_bytes = sizeof(raw);
    raw.entry = name.empty() ? nullptr : name.c_str();
    raw.outputs = given;
    raw.output_count = options.outputs.size();
    raw.seed = options.seed ? &*options.seed : nullptr;
    raw.release_input = release;
    raw.release_context = context;
    raw.allocator = options.allocator ? &*options.allocator : nullptr;
    raw.warm = options.warm ? 1 : 0;
    if (options.cancelled != nullptr) {
      raw.is_cancelled = [](void* flag) -> int32_t {
        return *static_cast<std::atomic<bool>*>(flag) ? 1 : 0;
      };
      raw.cancel_context = const_cast<std::atomic<bool>*>(options.cancelled);
    }
    if (options.deadline) {
      const std::chrono::nanoseconds time = options.deadline->time_since_epoch();
      raw.deadline_ns = std::max<int64_t>(time.count(), 1);
    }
    aotc_completion* completion = nullptr;
    if (options.stream) {
      void* const legacyStream = reinterpret_cast<void*>(1);
      raw.stream = *options.stream != nullptr ? *options.stream : legacyStream;
      raw.completion = &completion;
    }

    const size_t count = entry.outputs.size();
    Outputs outputs({entries_, &entry});
    detail::SmallArray<aotc_buffer*> storage(count);
    aotc_buffer** buffers = storage.data();
    detail::check(
        aotc_session_run(session_.get(), arguments.data(), inputs.size(), &raw, buffers, count));
    try {
      if (completion != nullptr) outputs.completion_.reset(completion, aotc_completion_free);
      for (size_t i = 0; i < count; ++i) {
        aotc_buffer* buffer = std::exchange(buffers[i], nullptr);
        outputs.tensors_.data()[i] =
            buffer != nullptr ? Tensor::adopt(buffer) : givenOutput(entry, options, i);
      }
    } catch (...) {
      std::for_each(buffers, buffers + count, aotc_buffer_free);
      throw;
    }
    return outputs;
  }

  static Tensor givenOutput(const Entry& entry, const RunOptions& options, size_t position) {
    for (const Argument& given : options.outputs) {
      if (!given.name.empty() && detail::outputPosition(entry, given.name) == position) {
        return given.tensor;
      }
    }
    return options.outputs[position].tensor;
  }

  std::shared_ptr<aotc_session> session_;
  std::shared_ptr<const std::vector<Entry>> entries_;
};

/// A loaded model, which is also its own default session. It is unloaded when the last copy of it,
/// and the last session made from it, are gone.
class CompiledArtifact : public Session {
 public:
  /// An artifact is code: load only what you would trust as a library.
  static CompiledArtifact load(const std::filesystem::path& path, const LoadOptions& options = {}) {
    const detail::RawLoadOptions raw = toC(options);
    aotc_model* model = nullptr;
    detail::check(aotc_model_load(path.c_str(), &raw, &model));
    return CompiledArtifact({model, aotc_model_free});
  }

  /// Loads a copy of an artifact in the binary form.
  static CompiledArtifact load(const void* data, size_t size, const LoadOptions& options = {}) {
    const detail::RawLoadOptions raw = toC(options);
    aotc_model* model = nullptr;
    detail::check(aotc_model_load_memory(data, size, &raw, &model));
    return CompiledArtifact({model, aotc_model_free});
  }

  void save(const std::filesystem::path& path, Format format = Format::Binary) const {
    detail::check(aotc_model_save(model_, path.c_str(), static_cast<aotc_format>(format)));
  }

  /// Swaps in a complete set of weights, from a safetensors file, the index.json of a sharded
  /// checkpoint, or their directory. Running calls finish on the old weights, sessions keep their
  /// state, and a failure changes nothing.
  void load_weights(const std::filesystem::path& checkpoint) const {
    detail::check(aotc_model_load_weights(model_, checkpoint.c_str()));
  }
  /// Likewise from tensors, named as in the state dict. It keeps no reference to them.
  void load_weights(const std::vector<Argument>& tensors) const {
    std::vector<aotc_argument> raw;
    raw.reserve(tensors.size());
    for (const Argument& tensor : tensors) raw.push_back(detail::toC(tensor));
    detail::check(aotc_model_set_weights(model_, raw.data(), raw.size()));
  }

  /// Shares the weights, and starts from the state's first values.
  Session session() const {
    aotc_session* session = nullptr;
    detail::check(aotc_session_create(model_, &session));
    return {{session, aotc_session_free}, entries_};
  }

  /// Those of the first entry point.
  const std::vector<Port>& inputs() const { return entry().inputs; }
  const std::vector<Port>& outputs() const { return entry().outputs; }

  std::vector<Port> state() const {
    std::vector<Port> ports;
    while (const aotc_port* port = aotc_model_state(model_, ports.size())) {
      ports.push_back(detail::portOf(*port));
    }
    return ports;
  }

  /// The names of a bundle's extra files.
  std::vector<std::string> files() const {
    std::vector<std::string> names;
    while (const aotc_file* found = aotc_model_file(model_, names.size())) {
      names.emplace_back(found->name);
    }
    return names;
  }

  /// The contents of one, which last as long as the model.
  std::string_view file(std::string_view name) const {
    std::vector<aotc_file> others;
    while (const aotc_file* found = aotc_model_file(model_, others.size())) {
      if (found->name == name) return {static_cast<const char*>(found->data), found->size};
      others.push_back(*found);
    }
    detail::throwUnknown("file", name, others);
  }

  Info info() const {
    aotc_model_info raw{};
    raw.struct_bytes = sizeof(raw);
    aotc_model_get_info(model_, &raw);
    return {raw.content_id,   raw.target,         static_cast<Format>(raw.format),
            raw.threads,      raw.calls,          raw.errors,
            raw.weight_bytes, raw.scratch_bytes,  raw.cached_bytes,
            raw.weight_loads, {raw.device},       raw.device_target,
            raw.graphs,       raw.graph_launches, detail::productsOf(model_),
            raw.blocks};
  }

  /// As JSON.
  std::string metadata() const {
    const char* json = nullptr;
    detail::check(aotc_model_metadata(model_, &json));
    return json;
  }

 private:
  explicit CompiledArtifact(const std::shared_ptr<aotc_model>& model)
      : Session({model, aotc_model_default_session(model.get())}, entriesOf(model.get())),
        model_(model.get()) {}

  static std::shared_ptr<const std::vector<Entry>> entriesOf(const aotc_model* model) {
    auto entries = std::make_shared<std::vector<Entry>>();
    while (const aotc_entry* entry = aotc_model_entry(model, entries->size())) {
      entries->push_back(detail::entryOf(*entry));
    }
    return entries;
  }

  static detail::RawLoadOptions toC(const LoadOptions& options) {
    detail::RawLoadOptions raw{};
    raw.struct_bytes = sizeof(aotc_load_options);
    raw.threads = options.threads;
    raw.skip_weight_checksum = options.verifyWeights ? 0 : 1;
    raw.copy_weights = options.copyWeights ? 1 : 0;
    raw.cache_mib = options.cacheMib == 0 ? -1 : options.cacheMib;
    raw.parallel_for = options.parallelFor;
    raw.parallel_context = options.parallelContext;
    raw.weights = options.weights.empty() ? nullptr : options.weights.c_str();
    raw.find_operator = detail::findOperator;
    raw.operator_context = const_cast<LoadOptions*>(&options);
    for (const auto& path : options.opLibraries) raw.libraries.push_back(path.c_str());
    raw.op_libraries = raw.libraries.data();
    raw.op_library_count = raw.libraries.size();
    raw.allocator = options.allocator ? &*options.allocator : nullptr;
    raw.log = options.log;
    raw.log_context = options.logContext;
    if (options.device) raw.device = *options.device;
    raw.defer_device = options.deferDevice ? 1 : 0;
    raw.vendor_libraries = static_cast<int32_t>(options.vendorLibraries);
    raw.graphs = options.graphs == 0 ? -1 : options.graphs;
    raw.rank = options.rank;
    raw.blocks = options.blocks;
    raw.map_weights = options.mapWeights ? 1 : 0;
    for (const auto& path : options.vendorFolders) raw.folders.push_back(path.c_str());
    raw.vendor_folders = raw.folders.data();
    raw.vendor_folder_count = raw.folders.size();
    return raw;
  }

  /// Owned through the default session's pointer.
  aotc_model* model_;
};

}  // namespace aotc

#endif
