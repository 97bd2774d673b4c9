// Between Python's objects and the C API's tensors, with no copy either way. All of it needs the
// interpreter's lock.
#pragma once

#include <aotc/aotc.h>
#include <nanobind/nanobind.h>

#include <array>
#include <memory>
#include <string>

namespace aotc::python {

template <auto kFree>
struct FreeWith {
  template <typename T>
  void operator()(T* handle) const {
    kFree(handle);
  }
};
using Buffer = std::unique_ptr<aotc_buffer, FreeWith<aotc_buffer_free>>;

/// DLPack's DLManagedTensor, which travels in a capsule of this name until a consumer takes it.
struct ManagedTensor {
  static constexpr const char* kCapsuleName = "dltensor";

  aotc_tensor tensor;
  void* owner;
  void (*deleter)(ManagedTensor* self);
};

/// A Python object as an argument: a DLPack capsule, a buffer, or for a scalar port a number.
class Borrowed {
 public:
  Borrowed() = default;
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() { release(); }

  void release() { PyBuffer_Release(&view_); }

  /// The result is valid while this and `value` live. `role` is what messages call the port.
  aotc_argument borrow(nanobind::handle value, const aotc_port& port, const char* role);

 private:
  [[noreturn]] void reject(const aotc_port& port, const std::string& expected,
                           const std::string& got) const;
  aotc_argument ofNumber(nanobind::handle value, const aotc_port& port);
  aotc_argument ofBuffer(const aotc_port& port);

  const char* role_ = nullptr;
  Py_buffer view_{};
  std::array<int64_t, PyBUF_MAX_NDIM> strides_;
  union {
    bool flag;
    int64_t integer;
    double real;
  } number_;
};

/// For DLPack. The consumer keeps `owner`, or without one must copy the sizes and strides at once.
nanobind::object toCapsule(const aotc_tensor& tensor, std::shared_ptr<const void> owner = nullptr);
/// For NumPy. `name` is for messages.
nanobind::object toArray(Buffer buffer, const char* name);
/// Of a scalar port.
nanobind::object toNumber(const aotc_tensor& tensor);

}  // namespace aotc::python
