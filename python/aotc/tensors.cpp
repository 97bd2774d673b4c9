#include "python/aotc/tensors.h"

#include <aotc/tensor.h>
#include <nanobind/ndarray.h>

#include <string_view>
#include <tuple>

namespace nb = nanobind;

namespace aotc::python {

aotc_argument Borrowed::borrow(nb::handle value, const aotc_port& port, const char* role) {
  role_ = role;
  if (PyCapsule_IsValid(value.ptr(), ManagedTensor::kCapsuleName) != 0) {
    const void* managed = PyCapsule_GetPointer(value.ptr(), ManagedTensor::kCapsuleName);
    return {nullptr, static_cast<const ManagedTensor*>(managed)->tensor, AOTC_WRITABLE};
  }
  if (port.scalar != 0 && PyObject_CheckBuffer(value.ptr()) == 0) return ofNumber(value, port);
  if (PyObject_GetBuffer(value.ptr(), &view_, PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    reject(port, "a tensor", nb::inst_name(value).c_str());
  }
  return ofBuffer(port);
}

void Borrowed::reject(const aotc_port& port, const std::string& expected,
                      const std::string& got) const {
  throw Error(AOTC_BAD_INPUT,
              std::string(role_) + " '" + port.name + "': expected " + expected + ", got " + got);
}

aotc_argument Borrowed::ofNumber(nb::handle value, const aotc_port& port) {
  const auto convert = [&](auto& slot, const char* expected, bool loosely) {
    if (!nb::try_cast(value, slot, loosely)) reject(port, expected, nb::repr(value).c_str());
  };
  if (port.dtype.code == AOTC_BOOL) {
    convert(number_.flag, "a bool", false);
  } else if (port.dtype.code == AOTC_FLOAT) {
    convert(number_.real, "a float", true);
  } else {
    convert(number_.integer, "an int of 64 bits", false);
  }
  const uint8_t bits = port.dtype.code == AOTC_BOOL ? 8 : 64;
  return {.tensor = {&number_, {AOTC_CPU, 0}, 0, {port.dtype.code, bits, 1}}};
}

aotc_argument Borrowed::ofBuffer(const aotc_port& port) {
  std::string_view format = view_.format;
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  const auto isOneOf = [&](std::string_view letters) {
    return format.size() == 1 && letters.find(format[0]) != std::string_view::npos;
  };
  if (!isOneOf("?efdbhilqBHILQ")) {
    const char* dtype = aotc_dtype_name(port.dtype);
    reject(port, dtype != nullptr ? dtype : "real numbers",
           std::string("an array with the element format '") + view_.format + "'");
  }
  const uint8_t code = isOneOf("?")       ? AOTC_BOOL
                       : isOneOf("efd")   ? AOTC_FLOAT
                       : isOneOf("bhilq") ? AOTC_INT
                                          : AOTC_UINT;
  for (int d = 0; d < view_.ndim && view_.strides != nullptr; ++d) {
    if (view_.strides[d] % view_.itemsize != 0) {
      reject(port, "strides of whole elements", "a field of a packed record; copy it first");
    }
    strides_[d] = view_.strides[d] / view_.itemsize;
  }
  return {.tensor = {.data = view_.buf,
                     .device = {AOTC_CPU, 0},
                     .ndim = view_.ndim,
                     .dtype = {code, static_cast<uint8_t>(8 * view_.itemsize), 1},
                     .shape = view_.shape,
                     .strides = view_.strides != nullptr ? strides_.data() : nullptr},
          .flags = view_.readonly != 0 ? 0 : uint64_t{AOTC_WRITABLE}};
}

nb::object toCapsule(const aotc_tensor& tensor, std::shared_ptr<const void> owner) {
  struct Shared : ManagedTensor {
    std::shared_ptr<const void> kept;
  };
  const auto deleter = [](ManagedTensor* self) { delete static_cast<Shared*>(self); };
  auto managed = std::make_unique<Shared>(Shared{{tensor, nullptr, deleter}, std::move(owner)});
  PyObject* capsule = PyCapsule_New(managed.get(), ManagedTensor::kCapsuleName, [](PyObject* self) {
    if (PyCapsule_IsValid(self, ManagedTensor::kCapsuleName) == 0) return;  // It was consumed.
    auto* left =
        static_cast<ManagedTensor*>(PyCapsule_GetPointer(self, ManagedTensor::kCapsuleName));
    left->deleter(left);
  });
  if (capsule == nullptr) throw nb::python_error();
  std::ignore = managed.release();
  return nb::steal(capsule);
}

nb::object toArray(Buffer buffer, const char* name) {
  const aotc_tensor& tensor = *aotc_buffer_tensor(buffer.get());
  if (tensor.dtype.code == AOTC_BFLOAT) {
    throw Error(AOTC_BAD_INPUT, std::string("'") + name +
                                    "' is bfloat16, which NumPy does not have; use torch tensors");
  }
  const nb::capsule owner(buffer.get(), [](void* owned) noexcept {
    aotc_buffer_free(static_cast<aotc_buffer*>(owned));
  });
  std::ignore = buffer.release();
  return nb::ndarray<nb::numpy>(tensor.data, tensor.ndim,
                                reinterpret_cast<const size_t*>(tensor.shape), owner,
                                tensor.strides, {tensor.dtype.code, tensor.dtype.bits, 1})
      .cast();
}

nb::object toNumber(const aotc_tensor& tensor) {
  const void* data = tensor.data;
  switch (detail::fromC(tensor.dtype)) {
    case DType::Bool: return nb::bool_(*static_cast<const uint8_t*>(data) != 0);
    case DType::Int64: return nb::int_(*static_cast<const int64_t*>(data));
    case DType::Float64: return nb::float_(*static_cast<const double*>(data));
    default: throw Error(AOTC_INTERNAL, "a scalar output is not a bool, an int64 or a float64");
  }
}

}  // namespace aotc::python
