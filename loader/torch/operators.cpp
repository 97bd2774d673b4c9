#include "loader/torch/operators.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/StreamGuard.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <span>

#include "loader/torch/include/aotc/torch_types.h"

namespace aotc::plugin {
namespace {

using c10::IValue;

/// Of several, the first holds.
constexpr std::array<std::pair<at::Tag, const char*>, 4> kLayoutTags = {{
    {at::Tag::needs_exact_strides, "needs_exact_strides"},
    {at::Tag::needs_contiguous_strides, "needs_contiguous_strides"},
    {at::Tag::needs_fixed_stride_order, "needs_fixed_stride_order"},
    {at::Tag::flexible_layout, "flexible_layout"},
}};

struct Operator {
  c10::OperatorHandle handle;
  std::string schema;
  bool isCollective;
};

/// From such as "aten.add.Tensor".
std::optional<c10::OperatorHandle> handleOf(const std::string& name) {
  const size_t first = name.find('.');
  const size_t last = name.rfind('.');
  if (first == last) return std::nullopt;
  const std::string overload = name.substr(last + 1);
  return c10::Dispatcher::singleton().findSchema(
      {name.substr(0, first) + "::" + name.substr(first + 1, last - first - 1),
       overload == "default" ? "" : overload});
}

const char* layoutOf(const c10::OperatorHandle& handle) {
  for (const auto& [tag, name] : kLayoutTags) {
    if (handle.hasTag(tag)) return name;
  }
  return nullptr;
}

/// The plug-in links only libtorch's CPU half, so that it serves builds with and without CUDA.
void loadCudaKernels() {
  static const std::string problem = [] {
    Dl_info info{};
    dladdr(reinterpret_cast<void*>(&c10::Dispatcher::realSingleton), &info);
    const auto path = std::filesystem::path(info.dli_fname).replace_filename("libtorch_cuda.so");
    return dlopen(path.c_str(), RTLD_LAZY) != nullptr ? "" : std::string(dlerror());
  }();
  if (!problem.empty()) throw std::runtime_error("this libtorch cannot use a GPU: " + problem);
}

/// torch numbers a stream that it did not make by its address, and the default one 0.
std::optional<c10::Stream> streamOf(const aotc_operator_call& call, c10::Device device) {
  if (device.is_cpu()) return std::nullopt;
  loadCudaKernels();
  const c10::impl::VirtualGuardImpl backend(device.type());
  const c10::Stream current = backend.getStream(device);
  // CU_STREAM_LEGACY, which as a number would be one of torch's own streams.
  if (reinterpret_cast<uintptr_t>(call.stream) == 1)
    return c10::Stream(c10::Stream::DEFAULT, device);
  if (current.native_handle() == call.stream) return current;
  return c10::Stream(c10::Stream::UNSAFE, device, reinterpret_cast<c10::StreamId>(call.stream));
}

IValue enumerated(c10::TypeKind kind, std::string_view name, c10::Device device) {
  using Format = c10::MemoryFormat;
  if (kind == c10::TypeKind::DeviceObjType) return device;
  if (kind == c10::TypeKind::LayoutType) {
    if (name != "strided") throw std::runtime_error("only strided tensors can be passed");
    return c10::kStrided;
  }
  if (kind != c10::TypeKind::MemoryFormatType) return std::string(name);
  if (name == "contiguous_format") return Format::Contiguous;
  if (name == "preserve_format") return Format::Preserve;
  return name == "channels_last" ? Format::ChannelsLast : Format::ChannelsLast3d;
}

/// `type` is as the dispatcher has it, and `declared` tells its enumerations from integers.
IValue toTorch(const aotc_value& value, c10::TypePtr type, c10::TypePtr declared,
               c10::Device device) {
  if (value.kind == AOTC_VALUE_NONE)
    return type->kind() == c10::TypeKind::TensorType ? IValue(at::Tensor()) : IValue();
  if (type->kind() == c10::TypeKind::OptionalType) {
    type = type->containedType(0);
    declared = declared->containedType(0);
  }
  const auto& as = value.as;
  IValue number;
  switch (value.kind) {
    case AOTC_VALUE_BOOL: number = as.integer != 0; break;
    case AOTC_VALUE_INT: number = as.integer; break;
    case AOTC_VALUE_FLOAT: number = as.real; break;
    case AOTC_VALUE_COMPLEX: number = c10::complex<double>(as.parts[0], as.parts[1]); break;
    case AOTC_VALUE_STRING: return enumerated(declared->kind(), as.string, device);
    case AOTC_VALUE_DTYPE: return detail::toTorch(as.dtype);
    case AOTC_VALUE_TENSOR: return detail::viewInTorch(as.tensor, nullptr);
    default: {
      if (type->kind() != c10::TypeKind::ListType) throw std::runtime_error("it takes no list");
      c10::impl::GenericList items(type->containedType(0));
      for (const aotc_value& item : std::span(as.list.items, as.list.count)) {
        items.push_back(toTorch(item, type->containedType(0), declared->containedType(0), device));
      }
      return items;
    }
  }
  if (type->kind() == c10::TypeKind::IntType && number.isBool()) return as.integer;
  if (type->kind() == c10::TypeKind::BoolType && number.isInt()) return as.integer != 0;
  if (type->kind() != c10::TypeKind::TensorType) return number;
  return at::native::wrapped_scalar_tensor(number.toScalar());
}

void collect(const IValue& value, std::vector<at::Tensor>& tensors, std::vector<IValue>& numbers) {
  if (value.isList()) {
    for (const IValue& item : value.toListRef()) collect(item, tensors, numbers);
  } else if (value.isTensor()) {
    if (value.toTensor().defined()) tensors.push_back(value.toTensor());
  } else if (!value.isNone()) {
    numbers.push_back(value);
  }
}

/// Its operands last only until it returns, and torch knows a collective's result by a storage that
/// later calls do not see.
at::Tensor awaited(const at::Tensor& tensor) {
  torch::jit::Stack stack = {tensor};
  handleOf("_c10d_functional.wait_tensor.default").value().callBoxed(stack);
  return stack.at(0).toTensor();
}

void give(at::Tensor tensor, c10::Device device, aotc_result& result) {
  if (result.value.kind == AOTC_VALUE_NONE) return;
  if (tensor.is_conj() || tensor.is_neg() || tensor._is_zerotensor()) tensor = tensor.clone();
  if (tensor.device() != device) tensor = tensor.to(device);
  auto owner = std::make_unique<at::Tensor>(std::move(tensor));
  result = {.value = {.kind = AOTC_VALUE_TENSOR, .as = {.tensor = detail::fromTorch(*owner)}},
            .release = [](void* owned) { delete static_cast<at::Tensor*>(owned); }};
  result.owner = owner.release();
}

void give(const IValue& number, aotc_value& value) {
  const at::Scalar scalar = number.toScalar();
  if (value.kind == AOTC_VALUE_FLOAT) {
    value.as.real = scalar.toDouble();
  } else {
    value = {.kind = number.isBool() ? AOTC_VALUE_BOOL : AOTC_VALUE_INT,
             .as = {.integer = scalar.toLong()}};
  }
}

void run(const Operator& op, aotc_operator_call& call) {
  const std::vector<c10::Argument>& parameters = op.handle.schema().arguments();
  const c10::Device device = detail::toTorch(call.device);
  const c10::OptionalStreamGuard stream(streamOf(call, device));
  const c10::AutoGradMode noGradients(false);
  const c10::impl::ExcludeDispatchKeyGuard noAutocast(c10::autocast_dispatch_keyset);

  torch::jit::Stack stack;
  for (size_t i = 0; i < call.argument_count; ++i) {
    stack.push_back(
        toTorch(call.arguments[i], parameters.at(i).type(), parameters.at(i).real_type(), device));
  }
  op.handle.callBoxed(stack);

  std::vector<at::Tensor> tensors;
  std::vector<IValue> numbers;
  for (const IValue& value : stack) collect(value, tensors, numbers);
  if (tensors.size() + numbers.size() != call.result_count) {
    throw std::runtime_error(c10::str("it returned ", tensors.size() + numbers.size(),
                                      " results, but was traced with ", call.result_count));
  }
  aotc_result* next = call.results;
  for (const at::Tensor& tensor : tensors) {
    give(op.isCollective ? awaited(tensor) : tensor, device, *next++);
  }
  for (const IValue& number : numbers) give(number, next++->value);
}

int32_t callOperator(void* context, aotc_operator_call* call) noexcept {
  try {
    run(*static_cast<const Operator*>(context), *call);
    return 0;
  } catch (const c10::Error& error) {
    call->explain(call, error.what_without_backtrace());
  } catch (const std::exception& error) {
    call->explain(call, error.what());
  } catch (...) {
    call->explain(call, "it threw an exception");
  }
  return 1;
}

}  // namespace

const char* findOperator(void* /*context*/, const char* name, aotc_operator* found) {
  const std::optional<c10::OperatorHandle> handle = handleOf(name);
  if (!handle) return "libtorch has no such operator; name its library with --op-library";
  const std::string_view text = name;
  auto* op = new Operator{
      *handle, c10::toString(handle->schema()),
      text.starts_with("_c10d_functional.") && text.find("wait") == std::string_view::npos};
  found->call = callOperator;
  found->context = op;
  found->release = [](void* context) { delete static_cast<Operator*>(context); };
  found->schema = op->schema.c_str();
  found->layout = layoutOf(*handle);
  found->allocates_results = 1;
  return nullptr;
}

const char* describeOperator(const char* name) {
  const std::optional<c10::OperatorHandle> handle = handleOf(name);
  if (!handle) return nullptr;
  // libtorch has no names for its tags, so these are the ones that the compiler reads.
  constexpr std::array<std::pair<at::Tag, const char*>, 4> kOtherTags = {{
      {at::Tag::inplace_view, "inplace_view"},
      {at::Tag::nondeterministic_seeded, "nondeterministic_seeded"},
      {at::Tag::dynamic_output_shape, "dynamic_output_shape"},
      {at::Tag::cudagraph_unsafe, "cudagraph_unsafe"},
  }};
  thread_local std::string line;
  line = c10::toString(handle->schema()) + " |";
  for (const auto& tags : {kLayoutTags, kOtherTags}) {
    for (const auto& [tag, text] : tags) {
      if (handle->hasTag(tag)) line.append(" ").append(text);
    }
  }
  return line.c_str();
}

}  // namespace aotc::plugin
