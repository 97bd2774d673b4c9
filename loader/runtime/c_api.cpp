// The edge of the library: checks pointers, and turns exceptions into errors.
#include <algorithm>
#include <cstring>

#include "loader/cpu/stack.h"
#include "loader/cuda/completion.h"
#include "loader/include/aotc/aotc.h"
#include "loader/names.h"
#include "loader/runtime/session.h"

namespace loader = aotc::loader;
using loader::Code;
using loader::Error;

struct aotc_error {
  aotc_code code;
  std::string message;
};

struct aotc_session : loader::Session {
  using Session::Session;
};

struct aotc_model {
  aotc_session defaultSession;

  loader::Model& shared() const { return *defaultSession.model(); }
};

namespace {

static_assert(static_cast<int>(Code::BadInput) == AOTC_BAD_INPUT &&
              static_cast<int>(Code::DeadlineExceeded) == AOTC_DEADLINE_EXCEEDED);

/// Stands in when there is no memory for another error. The text fits within the string itself.
aotc_error* outOfMemory() noexcept {
  static aotc_error error{AOTC_OUT_OF_MEMORY, "out of memory"};
  return &error;
}

template <typename Body>
aotc_error* caught(const Body& body) noexcept {
  try {
    try {
      body();
      return nullptr;
    } catch (const Error& error) {
      return new aotc_error{static_cast<aotc_code>(error.code()), error.what()};
    } catch (const std::bad_alloc&) {
      return outOfMemory();
    } catch (const std::exception& error) {
      return new aotc_error{AOTC_INTERNAL, error.what()};
    }
  } catch (const std::bad_alloc&) {
    return outOfMemory();
  }
}

template <typename Body>
aotc_error* guarded(const Body& body) noexcept {
  aotc_error* error = nullptr;
  return loader::callWithRoom([&] { error = caught(body); }) ? error : outOfMemory();
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) throw Error(Code::BadInput, "`", name, "` is a null pointer");
  return pointer;
}

template <typename T>
std::span<T> array(T* items, size_t count, const char* name) {
  return {count != 0 ? required(items, name) : items, count};
}

/// Reads a struct from an older or newer header. An unknown option must have its default.
template <typename Options>
Options readOptions(const Options* given) {
  Options options{};
  if (given == nullptr) return options;
  if (given->struct_bytes < sizeof(given->struct_bytes)) {
    throw Error(Code::BadInput, "the options' `struct_bytes` is not set");
  }
  const loader::Bytes bytes(reinterpret_cast<const std::byte*>(given), given->struct_bytes);
  const size_t known = std::min(bytes.size(), sizeof(options));
  std::memcpy(&options, given, known);
  if (std::ranges::any_of(bytes.subspan(known), [](std::byte b) { return b != std::byte{}; })) {
    throw Error(Code::Incompatible, "an option is set that aotc " AOTC_VERSION " does not have");
  }
  return options;
}

/// Writes as much of a struct as the caller's header knows.
template <typename Report>
void fill(Report* given, Report all) {
  all.struct_bytes = std::min(given->struct_bytes, sizeof(all));
  std::memcpy(given, &all, all.struct_bytes);
}

template <typename Source>
aotc_model* load(const Source& source, const aotc_load_options* options) {
  const aotc_load_options known = readOptions(options);
  for (const char* folder :
       array(known.vendor_folders, known.vendor_folder_count, "options->vendor_folders")) {
    required(folder, "options->vendor_folders[i]");
  }
  return new aotc_model{aotc_session(std::make_shared<loader::Model>(source, known))};
}

}  // namespace

const char* aotc_version() { return AOTC_VERSION; }

aotc_code aotc_error_code(const aotc_error* error) { return error->code; }

const char* aotc_error_message(const aotc_error* error) { return error->message.c_str(); }

void aotc_error_free(aotc_error* error) {
  if (error != outOfMemory()) delete error;
}

const char* aotc_dtype_name(aotc_dtype dtype) { return loader::nameOf(dtype); }

const aotc_tensor* aotc_buffer_tensor(const aotc_buffer* buffer) { return &buffer->tensor; }

void aotc_buffer_free(aotc_buffer* buffer) { delete buffer; }

aotc_error* aotc_model_load(const char* path, const aotc_load_options* options,
                            aotc_model** model) {
  return guarded([&] {
    *required(model, "model") = nullptr;
    const std::filesystem::path file = required(path, "path");
    try {
      *model = load(file, options);
    } catch (const Error& error) {
      throw Error(error.code(), path, ": ", error.what());
    }
  });
}

aotc_error* aotc_model_load_memory(const void* data, size_t size, const aotc_load_options* options,
                                   aotc_model** model) {
  return guarded([&] {
    *required(model, "model") = nullptr;
    *model = load(array(static_cast<const std::byte*>(data), size, "data"), options);
  });
}

void aotc_model_free(aotc_model* model) { delete model; }

aotc_error* aotc_model_save(const aotc_model* model, const char* path, aotc_format format) {
  using aotc::container::Format;
  return guarded([&] {
    if (format != AOTC_FORMAT_BINARY && format != AOTC_FORMAT_UNPACKED) {
      throw Error(Code::BadInput, "there is no format ", static_cast<int>(format));
    }
    required(model, "model")
        ->shared()
        .save(required(path, "path"),
              format == AOTC_FORMAT_BINARY ? Format::Binary : Format::Unpacked);
  });
}

aotc_error* aotc_model_load_weights(aotc_model* model, const char* path) {
  return guarded([&] { required(model, "model")->shared().loadWeights(required(path, "path")); });
}

aotc_error* aotc_model_set_weights(aotc_model* model, const aotc_argument* tensors, size_t count) {
  return guarded(
      [&] { required(model, "model")->shared().setWeights(array(tensors, count, "tensors")); });
}

void aotc_model_get_info(const aotc_model* model, aotc_model_info* info) {
  fill(info, model->shared().info());
}

int32_t aotc_model_get_product(const aotc_model* model, size_t index, aotc_product* product) {
  const std::optional<aotc_product> found = model->shared().product(index);
  if (found) fill(product, *found);
  return found ? 1 : 0;
}

aotc_error* aotc_model_metadata(const aotc_model* model, const char** json) {
  return guarded(
      [&] { *required(json, "json") = required(model, "model")->shared().metadataJson().c_str(); });
}

const aotc_file* aotc_model_file(const aotc_model* model, size_t index) {
  const auto files = model->shared().files();
  return index < files.size() ? &files[index] : nullptr;
}

const aotc_entry* aotc_model_entry(const aotc_model* model, size_t index) {
  const auto entries = model->shared().entries();
  return index < entries.size() ? &entries[index] : nullptr;
}

const aotc_port* aotc_model_state(const aotc_model* model, size_t index) {
  const auto state = model->shared().state();
  return index < state.size() ? &state[index] : nullptr;
}

aotc_error* aotc_session_create(const aotc_model* model, aotc_session** session) {
  return guarded([&] {
    *required(session, "session") = nullptr;
    *session = new aotc_session(required(model, "model")->defaultSession.model());
  });
}

void aotc_session_free(aotc_session* session) { delete session; }

aotc_session* aotc_model_default_session(aotc_model* model) {
  return model != nullptr ? &model->defaultSession : nullptr;
}

aotc_error* aotc_session_run(aotc_session* session, const aotc_argument* inputs, size_t input_count,
                             const aotc_run_options* options, aotc_buffer** outputs,
                             size_t output_count) {
  return guarded([&] {
    const auto results = array(outputs, output_count, "outputs");
    std::ranges::fill(results, nullptr);
    const loader::Request request{array(inputs, input_count, "inputs"), readOptions(options),
                                  results};
    if (request.options.completion != nullptr) *request.options.completion = nullptr;
    array(request.options.outputs, request.options.output_count, "options->outputs");
    required(session, "session")->run(request);
  });
}

aotc_error* aotc_model_run(aotc_model* model, const aotc_argument* inputs, size_t input_count,
                           const aotc_run_options* options, aotc_buffer** outputs,
                           size_t output_count) {
  return aotc_session_run(aotc_model_default_session(model), inputs, input_count, options, outputs,
                          output_count);
}

aotc_error* aotc_completion_wait(aotc_completion* completion) {
  return completion != nullptr ? guarded([&] { completion->call->wait(); }) : nullptr;
}

void aotc_completion_free(aotc_completion* completion) { delete completion; }

aotc_error* aotc_session_reset(aotc_session* session) {
  return guarded([&] { required(session, "session")->reset(); });
}

aotc_error* aotc_session_read(aotc_session* session, const char* name, aotc_buffer** value) {
  return guarded([&] {
    *required(value, "value") = nullptr;
    *value = required(session, "session")->read(required(name, "name")).release();
  });
}

aotc_error* aotc_session_write(aotc_session* session, const char* name, const aotc_tensor* value) {
  return guarded([&] {
    required(session, "session")->write(required(name, "name"), *required(value, "value"));
  });
}
