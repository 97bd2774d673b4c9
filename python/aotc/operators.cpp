#include "python/aotc/operators.h"

#include <nanobind/stl/string.h>

#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "python/aotc/tensors.h"

namespace nb = nanobind;

namespace aotc::python {
namespace {

/// An owned reference, from the failure of an operator until the error is raised.
thread_local PyObject* pendingException = nullptr;

struct Operator {
  /// Takes the arguments, the device's number or None, and the stream.
  nb::object call;
  nb::object fromCapsule;
  std::string schema;
  std::string layout;
};

nb::list listOf(const Operator& op, std::span<const aotc_value> values);

nb::object toPython(const Operator& op, const aotc_value& value) {
  const auto& as = value.as;
  switch (value.kind) {
    case AOTC_VALUE_BOOL: return nb::bool_(as.integer != 0);
    case AOTC_VALUE_INT: return nb::int_(as.integer);
    case AOTC_VALUE_FLOAT: return nb::float_(as.real);
    case AOTC_VALUE_COMPLEX: return nb::steal(PyComplex_FromDoubles(as.parts[0], as.parts[1]));
    case AOTC_VALUE_STRING: return nb::str(as.string);
    case AOTC_VALUE_DTYPE:
      if (as.dtype.code != AOTC_COMPLEX) return nb::str(aotc_dtype_name(as.dtype));
      return nb::cast("complex" + std::to_string(as.dtype.bits));
    case AOTC_VALUE_TENSOR: return op.fromCapsule(toCapsule(as.tensor));
    case AOTC_VALUE_LIST: return listOf(op, {as.list.items, as.list.count});
    default: return nb::none();
  }
}

nb::list listOf(const Operator& op, std::span<const aotc_value> values) {
  nb::list items;
  for (const aotc_value& value : values) items.append(toPython(op, value));
  return items;
}

void takeResult(nb::handle given, aotc_result& result) {
  auto& as = result.value.as;
  switch (result.value.kind) {
    case AOTC_VALUE_NONE: return;
    case AOTC_VALUE_BOOL: as.integer = nb::cast<bool>(given) ? 1 : 0; return;
    case AOTC_VALUE_INT: as.integer = nb::cast<int64_t>(given); return;
    case AOTC_VALUE_FLOAT: as.real = nb::cast<double>(given); return;
    default: break;
  }
  auto* managed =
      static_cast<ManagedTensor*>(PyCapsule_GetPointer(given.ptr(), ManagedTensor::kCapsuleName));
  if (managed == nullptr) throw nb::python_error();
  PyCapsule_SetName(given.ptr(), "used_dltensor");
  as.tensor = managed->tensor;
  result.owner = managed;
  result.release = [](void* owner) {
    auto* owned = static_cast<ManagedTensor*>(owner);
    owned->deleter(owned);
  };
}

std::string describe(const nb::python_error& error) {
  return nb::cast<std::string>(
      nb::str("{}: {}").format(error.type().attr("__name__"), error.value()));
}

int32_t callOperator(void* context, aotc_operator_call* call) {
  const Operator& op = *static_cast<Operator*>(context);
  const nb::gil_scoped_acquire lock;
  try {
    const nb::object device =
        call->device.type == AOTC_CPU ? nb::none() : nb::object(nb::int_(call->device.id));
    const auto results =
        nb::cast<nb::list>(op.call(listOf(op, {call->arguments, call->argument_count}), device,
                                   reinterpret_cast<uintptr_t>(call->stream)));
    if (results.size() != call->result_count) {
      throw std::runtime_error("it returned " + std::to_string(results.size()) +
                               " results, but was traced with " +
                               std::to_string(call->result_count));
    }
    for (size_t i = 0; i < call->result_count; ++i) takeResult(results[i], call->results[i]);
    return 0;
  } catch (const nb::python_error& error) {
    Py_XDECREF(std::exchange(pendingException, error.value().inc_ref().ptr()));
    call->explain(call, describe(error).c_str());
  } catch (const std::exception& error) {
    call->explain(call, error.what());
  }
  return 1;
}

}  // namespace

const char* findOperator(void* /*context*/, const char* name, aotc_operator* found) noexcept {
  thread_local std::string problem;
  const nb::gil_scoped_acquire lock;
  try {
    const nb::object own = nb::module_::import_("aotc._foreign").attr("find")(name);
    if (nb::isinstance<nb::str>(own)) return (problem = nb::cast<std::string>(own)).c_str();
    auto* op =
        new Operator{own, own.attr("from_capsule"), nb::cast<std::string>(own.attr("schema")),
                     nb::cast<std::string>(own.attr("layout"))};
    found->call = callOperator;
    found->context = op;
    found->release = [](void* context) {
      if (Py_IsInitialized() == 0) return;
      const nb::gil_scoped_acquire again;
      delete static_cast<Operator*>(context);
    };
    found->schema = op->schema.c_str();
    found->layout = op->layout.empty() ? nullptr : op->layout.c_str();
    found->allocates_results = 1;
    return nullptr;
  } catch (const std::exception& error) {
    return (problem = error.what()).c_str();
  }
}

nb::object takeOperatorException() {
  PyObject* exception = std::exchange(pendingException, nullptr);
  return exception != nullptr ? nb::steal(exception) : nb::none();
}

}  // namespace aotc::python
