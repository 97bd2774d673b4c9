// Binds the C API for the package's Python half, which knows about pytrees and torch.
#include <aotc/artifact.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "python/aotc/allocator.h"
#include "python/aotc/operators.h"
#include "python/aotc/tensors.h"

namespace nb = nanobind;

namespace aotc::python {
namespace {

using detail::check;

/// Before 3.14, Python unwinds a daemon thread that asks for the lock during exit, which would
/// abort the process here. Such a thread waits for the end instead, as it does in later releases.
void relock(PyThreadState* thread) noexcept {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    while (true) pause();
  }
}

/// Makes a call of the C API while other Python threads run.
template <typename Call>
void callUnlocked(const Call& call) {
  PyThreadState* thread = PyEval_SaveThread();
  aotc_error* error = call();
  relock(thread);
  check(error);
}

/// Lets Python handle its signals during a long call, so that Ctrl-C stops it.
class SignalCheck {
 public:
  static int32_t isCancelled(void* context) {
    return static_cast<SignalCheck*>(context)->hasRaised() ? 1 : 0;
  }

  /// Throws what a handler raised, if one did.
  void rethrow() {
    if (raised_) throw std::move(*raised_);
  }

 private:
  bool hasRaised() {
    constexpr int64_t kMillisecondsBetween = 100;
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
    if (checkedAt_ == 0) checkedAt_ = now;
    if (now - checkedAt_ < kMillisecondsBetween) return false;
    checkedAt_ = now;
    if (gettid() != getpid()) return false;  // Only the main thread runs handlers.
    relock(thread_);
    if (PyErr_CheckSignals() != 0) raised_.emplace();
    PyEval_SaveThread();
    return raised_.has_value();
  }

  PyThreadState* thread_ = PyThreadState_Get();
  int64_t checkedAt_ = 0;
  std::optional<nb::python_error> raised_;
};

struct DeviceBuffer {
  int32_t device() const { return aotc_buffer_tensor(buffer.get())->device.id; }
  nb::object capsule() const { return toCapsule(*aotc_buffer_tensor(buffer.get()), buffer); }

  std::shared_ptr<aotc_buffer> buffer;
};

struct Completion {
  void wait() const {
    callUnlocked([&] { return aotc_completion_wait(handle.get()); });
  }

  std::unique_ptr<aotc_completion, FreeWith<aotc_completion_free>> handle;
};

/// `allocator` is null unless the buffer's memory is from it.
nb::object toPython(Buffer buffer, const aotc_port& port, bool asCapsule,
                    Allocator* allocator = nullptr) {
  const aotc_tensor& tensor = *aotc_buffer_tensor(buffer.get());
  if (port.scalar != 0) return toNumber(tensor);
  if (allocator != nullptr) return allocator->objectOf(tensor);
  if (tensor.device.type != AOTC_CPU) return nb::cast(DeviceBuffer{std::move(buffer)});
  return asCapsule ? toCapsule(tensor, std::move(buffer)) : toArray(std::move(buffer), port.name);
}

void logWarning(void* /*context*/, const char* message) noexcept {
  if (Py_IsInitialized() == 0) return;
  const nb::gil_scoped_acquire lock;
  const nb::error_scope raisedMeanwhile;
  try {
    const nb::object logger = nb::module_::import_("logging").attr("getLogger")("aotc");
    logger.attr("warning")("%s", nb::steal(PyUnicode_DecodeFSDefault(message)));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("aotc's log");
  }
}

struct Model {
  Model(const nb::bytes& source, bool isImage, int threads, bool verifyWeights, bool copyWeights,
        bool mapWeights, int cacheMib, std::pair<int32_t, int32_t> device, bool deferDevice,
        int vendorLibraries, int graphs, int rank, int64_t blocks,
        const std::vector<nb::bytes>& vendorFolders) {
    std::vector<const char*> folders;
    for (const nb::bytes& folder : vendorFolders) folders.push_back(folder.c_str());
    const aotc_load_options options{.struct_bytes = sizeof(options),
                                    .threads = threads,
                                    .skip_weight_checksum = verifyWeights ? 0 : 1,
                                    .copy_weights = copyWeights ? 1 : 0,
                                    .cache_mib = cacheMib == 0 ? -1 : cacheMib,
                                    .find_operator = findOperator,
                                    .log = logWarning,
                                    .device = {device.first, device.second},
                                    .defer_device = deferDevice ? 1 : 0,
                                    .vendor_libraries = vendorLibraries,
                                    .graphs = graphs == 0 ? -1 : graphs,
                                    .rank = rank,
                                    .vendor_folders = folders.data(),
                                    .vendor_folder_count = folders.size(),
                                    .map_weights = mapWeights ? 1 : 0,
                                    .blocks = blocks};
    const char* bytes = source.c_str();
    const size_t size = source.size();
    aotc_model* loaded = nullptr;
    callUnlocked([&] {
      return isImage ? aotc_model_load_memory(bytes, size, &options, &loaded)
                     : aotc_model_load(bytes, &options, &loaded);
    });
    handle.reset(loaded, aotc_model_free);
  }

  void save(const nb::bytes& path, bool unpacked) const {
    const char* file = path.c_str();
    const aotc_format format = unpacked ? AOTC_FORMAT_UNPACKED : AOTC_FORMAT_BINARY;
    callUnlocked([&] { return aotc_model_save(handle.get(), file, format); });
  }

  void loadWeights(const nb::bytes& path) const {
    const char* file = path.c_str();
    callUnlocked([&] { return aotc_model_load_weights(handle.get(), file); });
  }

  void setWeights(const std::vector<std::string>& names, const nb::list& values) const {
    std::vector<Borrowed> borrowed(names.size());
    std::vector<aotc_argument> tensors(names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      tensors[i] = borrowed[i].borrow(values[i], {.name = names[i].c_str()}, "weight");
      tensors[i].name = names[i].c_str();
    }
    callUnlocked(
        [&] { return aotc_model_set_weights(handle.get(), tensors.data(), tensors.size()); });
  }

  nb::list files() const {
    nb::list names;
    while (const aotc_file* found = aotc_model_file(handle.get(), names.size())) {
      names.append(nb::steal(PyUnicode_DecodeFSDefault(found->name)));
    }
    return names;
  }

  nb::bytes file(size_t index) const {
    const aotc_file* found = aotc_model_file(handle.get(), index);
    if (found == nullptr) throw nb::index_error();
    return nb::bytes(found->data, found->size);
  }

  const char* metadata() const {
    const char* json = nullptr;
    check(aotc_model_metadata(handle.get(), &json));
    return json;
  }

  nb::tuple info() const {
    aotc_model_info info{.struct_bytes = sizeof(info)};
    aotc_model_get_info(handle.get(), &info);
    return nb::make_tuple(info.content_id, info.target,
                          info.format == AOTC_FORMAT_BINARY ? "binary" : "unpacked", info.threads,
                          info.calls, info.errors, info.weight_bytes, info.scratch_bytes,
                          info.cached_bytes, info.weight_loads, info.device_target, info.graphs,
                          info.graph_launches, info.blocks);
  }

  nb::list products() const {
    const auto text = [](const std::string& s) {
      return nb::steal(PyUnicode_DecodeFSDefault(s.c_str()));
    };
    nb::list rows;
    for (const Product& p : detail::productsOf(handle.get())) {
      rows.append(nb::make_tuple(text(p.entry), text(p.node), text(p.module), text(p.source),
                                 p.library, p.libraryRuns, p.ownRuns, text(p.reason)));
    }
    return rows;
  }

  std::pair<int32_t, int32_t> device() const {
    aotc_model_info info{.struct_bytes = sizeof(info)};
    aotc_model_get_info(handle.get(), &info);
    return {info.device.type, info.device.id};
  }

  std::shared_ptr<aotc_model> handle;
};

class Session {
 public:
  explicit Session(const Model& model) : model_(model.handle) {
    aotc_session* session = nullptr;
    check(aotc_session_create(model_.get(), &session));
    session_.reset(session);
  }

  /// Returns the outputs, and a Completion or None. With `donate`, each of `values` is replaced
  /// with None after its last use. `make` is None, or as for Allocator.
  nb::tuple run(size_t entryIndex, nb::list values, bool asCapsules, bool donate,
                std::optional<uint64_t> seed, uintptr_t stream, nb::handle make, bool outputsOnly,
                bool warm) {
    const aotc_entry* entry = aotc_model_entry(model_.get(), entryIndex);
    if (entry == nullptr || values.size() != entry->input_count) {
      throw Error(AOTC_INTERNAL, "the arguments do not fit the entry point");
    }
    detail::SmallArray<Borrowed> borrowed(entry->input_count);
    detail::SmallArray<aotc_argument> inputs(entry->input_count);
    for (size_t i = 0; i < entry->input_count; ++i) {
      inputs.data()[i] = borrowed.data()[i].borrow(values[i], *entry->inputs[i], "input");
    }
    auto drop = [&, thread = PyThreadState_Get()](size_t position) {
      relock(thread);
      borrowed.data()[position].release();
      values[position] = nb::none();
      PyEval_SaveThread();
    };
    const auto callDrop = [](void* context, size_t position) {
      (*static_cast<decltype(drop)*>(context))(position);
    };
    std::optional<Allocator> allocator;
    if (!make.is_none()) allocator.emplace(make, outputsOnly);
    aotc_completion* enqueued = nullptr;
    SignalCheck signals;
    const aotc_run_options options{.struct_bytes = sizeof(options),
                                   .entry = entry->name,
                                   .seed = seed ? &*seed : nullptr,
                                   .release_input = donate ? +callDrop : nullptr,
                                   .release_context = &drop,
                                   .allocator = allocator ? allocator->get() : nullptr,
                                   .stream = reinterpret_cast<void*>(stream),
                                   .completion = &enqueued,
                                   .warm = warm ? 1 : 0,
                                   .is_cancelled = SignalCheck::isCancelled,
                                   .cancel_context = &signals};
    detail::SmallArray<aotc_buffer*> made(entry->output_count);
    detail::SmallArray<Buffer> outputs(entry->output_count);
    try {
      callUnlocked([&] {
        return aotc_session_run(session_.get(), inputs.data(), entry->input_count, &options,
                                made.data(), entry->output_count);
      });
    } catch (const Error&) {
      signals.rethrow();
      if (allocator) allocator->rethrow();
      throw;
    }
    Completion completion;
    completion.handle.reset(enqueued);
    for (size_t i = 0; i < entry->output_count; ++i) outputs.data()[i].reset(made.data()[i]);

    nb::list results;
    for (size_t i = 0; i < entry->output_count; ++i) {
      results.append(toPython(std::move(outputs.data()[i]), *entry->outputs[i], asCapsules,
                              allocator ? &*allocator : nullptr));
    }
    return nb::make_tuple(results,
                          enqueued != nullptr ? nb::cast(std::move(completion)) : nb::none());
  }

  void reset() {
    callUnlocked([&] { return aotc_session_reset(session_.get()); });
  }

  nb::object read(size_t index, bool asCapsule) {
    const aotc_port& port = state(index);
    aotc_buffer* value = nullptr;
    callUnlocked([&] { return aotc_session_read(session_.get(), port.name, &value); });
    return toPython(Buffer(value), port, asCapsule);
  }

  void write(size_t index, nb::handle value) {
    const aotc_port& port = state(index);
    Borrowed borrowed;
    const aotc_argument argument = borrowed.borrow(value, port, "state");
    callUnlocked([&] { return aotc_session_write(session_.get(), port.name, &argument.tensor); });
  }

 private:
  const aotc_port& state(size_t index) const {
    const aotc_port* port = aotc_model_state(model_.get(), index);
    if (port == nullptr) throw nb::index_error();
    return *port;
  }

  std::shared_ptr<aotc_model> model_;
  std::unique_ptr<aotc_session, FreeWith<aotc_session_free>> session_;
};

void translateError(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object module = nb::module_::import_("aotc._error");
    // A message may quote a path that is not UTF-8.
    const nb::object message = nb::steal(PyUnicode_DecodeFSDefault(error.what()));
    const nb::object type = module.attr("Error");
    const nb::object code = module.attr("Code")(static_cast<int>(error.code()));
    nb::object raised = type(message, code);
    if (const nb::object cause = takeOperatorException(); !cause.is_none()) {
      raised.attr("__cause__") = cause;
      // An interrupt is no failure of the model's.
      if (PyErr_GivenExceptionMatches(cause.ptr(), PyExc_Exception) == 0) raised = cause;
    }
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace
}  // namespace aotc::python

NB_MODULE(_native, module) {
  using aotc::python::Completion;
  using aotc::python::DeviceBuffer;
  using aotc::python::Model;
  using aotc::python::Session;

  nb::set_leak_warnings(false);  // A model may still be loaded at exit.
  nb::register_exception_translator(aotc::python::translateError);
  module.def("version", aotc_version);
  nb::class_<Model>(module, "Model")
      .def(nb::init<const nb::bytes&, bool, int, bool, bool, bool, int, std::pair<int32_t, int32_t>,
                    bool, int, int, int, int64_t, const std::vector<nb::bytes>&>())
      .def("save", &Model::save)
      .def("load_weights", &Model::loadWeights)
      .def("set_weights", &Model::setWeights)
      .def("files", &Model::files)
      .def("file", &Model::file)
      .def("metadata", &Model::metadata)
      .def("info", &Model::info)
      .def("products", &Model::products)
      .def("device", &Model::device);
  nb::class_<DeviceBuffer>(module, "DeviceBuffer")
      .def("device", &DeviceBuffer::device)
      .def("capsule", &DeviceBuffer::capsule);
  nb::class_<Completion>(module, "Completion").def("wait", &Completion::wait);
  nb::class_<Session>(module, "Session")
      .def(nb::init<const Model&>())
      .def("run", &Session::run, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("reset", &Session::reset)
      .def("read", &Session::read)
      .def("write", &Session::write, nb::arg(), nb::arg().none());
}
