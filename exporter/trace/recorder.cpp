// Records each call that reaches libtorch's dispatcher on this thread, as it runs on real tensors.
// The key that it uses comes before autograd, so composite operators are seen whole, as
// torch.export sees them.
#include <ATen/core/dispatch/Dispatcher.h>
#include <aotc/torch_types.h>
#include <aotc/trace.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/api/include/torch/version.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <unordered_map>

#include "exporter/trace/program_writer.h"
#include "loader/format/dtypes.h"
#include "loader/torch/plugin.h"

namespace aotc::exporter {
namespace {

using c10::IValue;
using Json = TraceJson;

/// Of the keys before autograd, the one that libtorch itself leaves free.
constexpr c10::DispatchKey kKey = c10::DispatchKey::TESTING_ONLY_GenericMode;
constexpr c10::DispatchKeySet kLaterKeys(c10::DispatchKeySet::FULL_AFTER, kKey);

int numberOf(at::ScalarType type) {
  const auto* known = std::ranges::find(detail::kTorchDTypes, type, &detail::TorchDType::type);
  TORCH_CHECK(known != std::end(detail::kTorchDTypes), "aotc::trace: the dtype ", type,
              " is not supported");
  return static_cast<int>(loader::findDType(detail::fromTorch(type))->pt2);
}

Geometry geometryOf(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.has_storage(),
              "aotc::trace: only strided tensors are supported");
  return {numberOf(tensor.scalar_type()), tensor.sizes().vec(), tensor.strides().vec(),
          tensor.storage_offset()};
}

template <typename Visitor>
void forEachTensor(const IValue& value, const Visitor& visitor) {
  if (value.isTensor() && value.toTensor().defined()) visitor(value.toTensor());
  if (!value.isList()) return;
  for (const IValue& item : value.toListRef()) forEachTensor(item, visitor);
}

/// A value read through a pointer would be baked in unseen, so between operators no pointer can be
/// had to what is computed.
template <typename Storage>
void setHidden(Storage& storage, bool isHidden) {
  if constexpr (requires { storage.clear_data_ptr_access_error_msg_(); }) {
    if (!isHidden) return storage.clear_data_ptr_access_error_msg_();
    storage.release_data_and_set_meta_custom_data_ptr_error_msg_(
        "aotc::trace cannot see what is done through the data pointer of a traced tensor; read "
        "values with item(), or register that code as a custom operator");
  } else {
    TORCH_CHECK(false, "aotc::trace needs a newer libtorch than " TORCH_VERSION);
  }
}

Json literal(const IValue& value) {
  if (value.isNone()) return {{"as_none", true}};
  if (value.isBool()) return {{"as_bool", value.toBool()}};
  if (value.isInt()) return {{"as_int", value.toInt()}};
  if (value.isDouble()) return {{"as_float", ProgramWriter::real(value.toDouble())}};
  if (value.isString()) return {{"as_string", value.toStringRef()}};
  if (value.isDevice())
    return {{"as_device", {{"type", value.toDevice().is_cpu() ? "cpu" : "cuda"}}}};
  TORCH_CHECK(value.isComplexDouble(), "aotc::trace cannot record a ", value.tagKind());
  const c10::complex<double> number = value.toComplexDouble();
  return {{"as_complex",
           {{"real", ProgramWriter::real(number.real())},
            {"imag", ProgramWriter::real(number.imag())}}}};
}

/// An integer that stands for one of torch's enumerations, which archives number in their own way.
std::optional<Json> enumerated(const IValue& value, c10::TypePtr type) {
  if (!value.isInt()) return std::nullopt;
  if (type->kind() == c10::TypeKind::OptionalType) type = type->containedType(0);
  switch (type->kind()) {
    case c10::TypeKind::ScalarTypeType:
      return Json{{"as_scalar_type", numberOf(value.toScalarType())}};
    case c10::TypeKind::MemoryFormatType:
      return Json{{"as_memory_format", std::array{1, 4, 2, 3}.at(value.toInt())}};
    case c10::TypeKind::LayoutType:
      TORCH_CHECK(value.toLayout() == at::kStrided,
                  "aotc::trace: only strided tensors are supported");
      return Json{{"as_layout", 7}};
    default: return std::nullopt;
  }
}

/// ATen's batch norms update their statistics in training, though their schemas do not say so.
bool writes(const c10::FunctionSchema& schema, const std::vector<IValue>& arguments, size_t at) {
  const c10::Argument& parameter = schema.arguments()[at];
  if (parameter.alias_info() != nullptr) return parameter.alias_info()->isWrite();
  const std::optional<int> training = schema.argumentIndexWithName("training");
  return parameter.name().starts_with("running_") && (!training || arguments[*training] != false);
}

class Recorder {
 public:
  explicit Recorder(const TraceOptions& options) : options_(options), root_(currentCallStack()) {
    for (const auto& [name, weight] : options.weights) {
      if (!weight.defined()) continue;
      const Geometry geometry = geometryOf(weight);
      weights_.emplace(weight.storage().unsafeGetStorageImpl(), Weight{name, geometry});
    }
  }
  Recorder(const Recorder&) = delete;
  ~Recorder() {
    for (auto& [address, storage] : storages_) {
      if (const auto alive = storage.weak.lock(); alive && storage.isHidden)
        setHidden(*alive, false);
    }
  }

  /// Returns a copy with the same strides, which the code may write to.
  at::Tensor addInput(const std::string& name, const at::Tensor& example) {
    TORCH_CHECK(example.defined(), "aotc::trace: the input '", name, "' is undefined");
    const Geometry geometry = geometryOf(example);
    int64_t span = 1;
    for (int64_t d = 0; d < example.dim(); ++d)
      span += (geometry.sizes[d] - 1) * geometry.strides[d];
    const at::Tensor copy = example.detach()
                                .as_strided({example.numel() == 0 ? 0 : span}, {1})
                                .clone()
                                .as_strided(geometry.sizes, geometry.strides, 0);
    writer_.addInput(name, define(copy));
    hide(copy, true);
    return copy;
  }

  void record(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
    const c10::FunctionSchema& schema = op.schema();
    const c10::ArrayRef<IValue> given = torch::jit::last(stack, schema.arguments().size());
    const std::vector<IValue> arguments = given.vec();
    Json inputs = Json::array();
    for (size_t i = 0; i < arguments.size(); ++i) {
      const c10::Argument& parameter = schema.arguments()[i];
      if (arguments[i].isNone() && parameter.default_value() && parameter.default_value()->isNone())
        continue;
      const std::optional<Json> constant = enumerated(arguments[i], parameter.real_type());
      inputs.push_back(
          {{"name", parameter.name()}, {"arg", constant ? *constant : argumentOf(arguments[i])}});
      if (!writes(schema, arguments, i)) continue;
      forEachTensor(arguments[i], [&](const at::Tensor& tensor) {
        if (find(tensor) != nullptr) find(tensor)->found.isWritten = true;
      });
    }
    runUnrecorded(op, stack);

    Json outputs = Json::array();
    for (const IValue& result : torch::jit::last(stack, schema.returns().size())) {
      addResult(result, outputs);
    }
    const std::string& overload = schema.overload_name();
    std::string target = schema.name() + "." + (overload.empty() ? "default" : overload);
    target.replace(target.find("::"), 2, ".");
    writer_.addNode(target, std::move(inputs), std::move(outputs),
                    options_.stack ? CallStack() : currentCallStack(),
                    options_.stack ? options_.stack() : "");
    for (const IValue& value : arguments) hide(value, true);
    for (const IValue& value : torch::jit::last(stack, schema.returns().size())) hide(value, true);
  }

  void runUnrecorded(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
    const std::vector<IValue> arguments =
        torch::jit::last(stack, op.schema().arguments().size()).vec();
    for (const IValue& value : arguments) hide(value, false);
    const auto restore = c10::make_scope_exit([&] {
      for (const IValue& value : arguments) hide(value, true);
    });
    op.callBoxed(stack);
  }

  /// Adds the leaves of what the code returned, and returns its tree.
  Json addOutputs(const IValue& value) {
    Json children = Json::array();
    if (value.isTuple() || value.isList()) {
      for (const IValue& item :
           value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef()) {
        children.push_back(addOutputs(item));
      }
      return ProgramWriter::treeSpec(value.isList() ? "list" : "tuple", nullptr, children);
    }
    if (value.isGenericDict()) {
      Json keys = Json::array();
      for (const auto& item : value.toGenericDict()) {
        keys.push_back(item.key().isInt() ? Json(item.key().toInt())
                                          : Json(item.key().toStringRef()));
        children.push_back(addOutputs(item.value()));
      }
      return ProgramWriter::treeSpec("dict", keys, children);
    }
    outputs_.push_back(argumentOf(value));
    return ProgramWriter::leafSpec();
  }

  /// By now only what outlives a run of the code may be alive.
  Trace finish(const Json& tree) {
    for (Storage* storage : found_) {
      storage->found.outlives = !storage->weak.expired();
      writer_.addStorage(storage->found);
    }
    return Trace(writer_.finish(outputs_, tree, TORCH_VERSION, root_));
  }

 private:
  // A weak pointer keeps no data, but does keep its address from being used again.
  struct Known {
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> weak;
    const c10::StorageImpl* storage;
    Geometry geometry;
    std::string value;
  };

  struct Weight {
    std::string name;
    Geometry geometry;
  };

  struct Storage {
    c10::weak_intrusive_ptr<c10::StorageImpl> weak;
    /// The first value in it, if an operator made it or it is an input's.
    std::string base;
    int dtype = 0;
    bool isHidden = false;
    FoundStorage found;
  };

  Storage* find(const at::Tensor& tensor) {
    if (!tensor.has_storage()) return nullptr;
    const auto found = storages_.find(tensor.storage().unsafeGetStorageImpl());
    return found == storages_.end() ? nullptr : &found->second;
  }

  Storage& addStorage(const at::Tensor& tensor) {
    const c10::Storage& storage = tensor.storage();
    return storages_
        .emplace(storage.unsafeGetStorageImpl(), Storage{.weak = storage.getWeakStorageImpl(),
                                                         .dtype = numberOf(tensor.scalar_type())})
        .first->second;
  }

  void hide(const IValue& value, bool isHidden) {
    forEachTensor(value, [&](const at::Tensor& tensor) {
      Storage* storage = find(tensor);
      // Other threads may be reading a weight.
      if (storage == nullptr || storage->isHidden == isHidden ||
          (storage->base.empty() && !storage->found.isWritten)) {
        return;
      }
      setHidden(*tensor.storage().unsafeGetStorageImpl(), storage->isHidden = isHidden);
    });
  }

  std::string name(const at::Tensor& tensor) {
    const Geometry geometry = geometryOf(tensor);
    Known known{decltype(Known::weak)(tensor.getIntrusivePtr()),
                tensor.storage().unsafeGetStorageImpl(), geometry, writer_.addTensor(geometry)};
    return known_.insert_or_assign(tensor.unsafeGetTensorImpl(), std::move(known))
        .first->second.value;
  }

  std::string define(const at::Tensor& tensor) {
    const std::string value = name(tensor);
    if (find(tensor) == nullptr) addStorage(tensor).base = value;
    return value;
  }

  /// Each name serves once.
  std::string takeWeightName(const at::Tensor& tensor) {
    const auto [first, end] = weights_.equal_range(tensor.storage().unsafeGetStorageImpl());
    for (auto weight = first; weight != end; ++weight) {
      if (weight->second.geometry == geometryOf(tensor)) {
        return weights_.extract(weight).mapped().name;
      }
    }
    return "";
  }

  /// Copies the storage as it is before its first use.
  Storage& addFoundStorage(const at::Tensor& tensor) {
    const at::Tensor bytes = tensor.new_empty({0}, at::kByte).set_(tensor.storage()).cpu();
    const std::span contents(static_cast<const std::byte*>(bytes.const_data_ptr()), bytes.numel());
    Storage& storage = *found_.emplace_back(&addStorage(tensor));
    storage.found.bytes = contents.size();
    if (std::ranges::any_of(contents, [](std::byte b) { return b != std::byte{}; }) ||
        weights_.contains(tensor.storage().unsafeGetStorageImpl())) {
      storage.found.contents = writer_.archive().keep(contents);
    }
    return storage;
  }

  std::string valueOf(const at::Tensor& tensor) {
    const Geometry geometry = geometryOf(tensor);
    const auto known = known_.find(tensor.unsafeGetTensorImpl());
    if (known != known_.end() && known->second.geometry == geometry &&
        known->second.storage == tensor.storage().unsafeGetStorageImpl()) {
      return known->second.value;
    }
    // It is a weight, or an alias that was made without the dispatcher.
    Storage& storage = find(tensor) != nullptr ? *find(tensor) : addFoundStorage(tensor);
    TORCH_CHECK(!tensor.is_conj() && !tensor.is_neg() && geometry.dtype == storage.dtype,
                "aotc::trace cannot follow a conjugated, negated or reinterpreted view that was "
                "made outside the trace");
    const std::string value = name(tensor);
    if (storage.base.empty()) {
      storage.found.tensors.push_back({value, takeWeightName(tensor), geometry, tensor.itemsize()});
    } else {
      writer_.addView(value, storage.base, geometry);
    }
    return value;
  }

  Json argumentOf(const IValue& value) {
    if (value.isTensor()) {
      const at::Tensor& tensor = value.toTensor();
      if (!tensor.defined()) return literal({});
      if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return literal(tensor.item());
      return ProgramWriter::tensorArgument(valueOf(tensor));
    }
    if (!value.isList()) return literal(value);
    // A list of optional tensors is the one kind whose items are whole arguments.
    Json items = Json::array();
    for (const IValue& item : value.toListRef()) items.push_back(argumentOf(item));
    return {{"as_optional_tensors", std::move(items)}};
  }

  void addResult(const IValue& value, Json& outputs) {
    if (value.isList()) {
      for (const IValue& item : value.toListRef()) addResult(item, outputs);
    } else if (value.isTensor() && value.toTensor().defined()) {
      outputs.push_back(ProgramWriter::tensorArgument(define(value.toTensor())));
    } else if (!value.isTensor() && !value.isNone()) {
      TORCH_CHECK(value.isBool() || value.isInt() || value.isDouble(),
                  "aotc::trace cannot check a ", value.tagKind(), " that an operator returns");
      outputs.push_back(writer_.addCheckedNumber(literal(value).front()));
    }
  }

  const TraceOptions& options_;
  CallStack root_;
  ProgramWriter writer_;
  std::unordered_map<const c10::TensorImpl*, Known> known_;
  std::unordered_map<const c10::StorageImpl*, Storage> storages_;
  /// In the order of their first use.
  std::vector<Storage*> found_;
  std::multimap<const c10::StorageImpl*, Weight> weights_;
  Json outputs_ = Json::array();
};

thread_local Recorder* current = nullptr;

bool isAmong(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// Whether it is better seen as the operators that it calls: autocast's conversions, or the `item`
/// in a composite that returns a number, whose other sources are fixed.
bool isSeenThrough(const c10::OperatorHandle& op, c10::DispatchKeySet keys) {
  const c10::DispatchKeySet casts = keys & c10::autocast_dispatch_keyset;
  if (!casts.empty() && op.hasKernelForDispatchKey(casts.highestPriorityTypeId())) return true;
  const std::vector<c10::Argument>& results = op.schema().returns();
  return results.size() == 1 && results[0].type()->str().find("Tensor") == std::string::npos &&
         op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd);
}

void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const std::string& name = op.schema().name();
  TORCH_CHECK(current != nullptr, "aotc::trace records only the thread that called it, but ", name,
              " was called on another");
  if (isSeenThrough(op, keys)) return op.redispatchBoxed(keys & kLaterKeys, stack);
  if (name == "aten::equal") {
    const at::Tensor other = torch::jit::pop(*stack).toTensor();
    const at::Tensor self = torch::jit::pop(*stack).toTensor();
    return torch::jit::push(*stack,
                            self.sizes() == other.sizes() && self.eq(other).all().item<bool>());
  }

  const c10::impl::ExcludeDispatchKeyGuard unrecorded(kKey);
  if (isAmong(name, {"aten::empty", "aten::empty_strided"}) && !op.schema().is_mutable()) {
    // Its memory may be filled through a pointer, as `torch::tensor` does, so it is found only when
    // it is first used.
    op.callBoxed(*stack);
    stack->back().toTensor().zero_();
  } else if (name.starts_with("profiler::") ||
             isAmong(name, {"aten::is_same_size", "aten::is_set_to", "aten::is_pinned",
                            "aten::dense_dim", "aten::sparse_dim", "aten::record_stream"})) {
    current->runUnrecorded(op, *stack);
  } else {
    current->record(op, *stack);
  }
}

/// Records on this thread while it lives.
class Recording {
 public:
  explicit Recording(Recorder& recorder) {
    // Not before the first trace, since every process that opens the plug-in would pay for it.
    static const torch::Library* const registration = [] {
      auto* library = new torch::Library(torch::Library::IMPL, "_", kKey, __FILE__, __LINE__);
      library->fallback(torch::CppFunction::makeFromBoxedFunction<&intercept>());
      return library;
    }();
    static_cast<void>(registration);
    included_.emplace(kKey);
    current = &recorder;
  }
  Recording(const Recording&) = delete;
  ~Recording() { current = nullptr; }

 private:
  std::optional<c10::impl::IncludeDispatchKeyGuard> included_;
};

}  // namespace
}  // namespace aotc::exporter

namespace aotc {

Trace detail::record(const TracedFunction& function, const std::vector<at::Tensor>& inputs,
                     const TraceOptions& options) {
  if (const char* problem = aotc_torch_query_v1()->check_version()) {
    throw std::runtime_error(std::string(AOTC_TORCH_PLUGIN_FILE " ") + problem +
                             AOTC_TORCH_HOW_TO_BUILD);
  }
  TORCH_CHECK(exporter::current == nullptr, "aotc::trace is already recording this thread");
  TORCH_CHECK(options.inputNames.empty() || options.inputNames.size() == inputs.size(),
              "aotc::trace: there are ", inputs.size(), " inputs, but ", options.inputNames.size(),
              " names");
  const c10::AutoGradMode noGradients(false);
  exporter::Recorder recorder(options);
  std::vector<at::Tensor> copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    copies.push_back(recorder.addInput(
        options.inputNames.empty() ? "input_" + std::to_string(i) : options.inputNames[i],
        inputs[i]));
  }
  c10::IValue result = [&] {
    const exporter::Recording recording(recorder);
    return function(copies);
  }();
  const exporter::Json tree = recorder.addOutputs(result);
  result = {};
  return recorder.finish(tree);
}

void Trace::save(const std::filesystem::path& path) const { archive_->save(path); }

}  // namespace aotc
