// Tensors and errors for <aotc/artifact.h>. Header-only C++17.
#ifndef AOTC_TENSOR_H
#define AOTC_TENSOR_H

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "aotc.h"

namespace aotc {

class Error : public std::runtime_error {
 public:
  Error(aotc_code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  aotc_code code() const { return code_; }

 private:
  aotc_code code_;
};

/// A value is DLPack's code, and the bits times 256.
enum class DType : uint16_t {
  Bool = AOTC_BOOL | 8 << 8,
  UInt8 = AOTC_UINT | 8 << 8,
  UInt16 = AOTC_UINT | 16 << 8,
  UInt32 = AOTC_UINT | 32 << 8,
  UInt64 = AOTC_UINT | 64 << 8,
  Int8 = AOTC_INT | 8 << 8,
  Int16 = AOTC_INT | 16 << 8,
  Int32 = AOTC_INT | 32 << 8,
  Int64 = AOTC_INT | 64 << 8,
  BFloat16 = AOTC_BFLOAT | 16 << 8,
  Float16 = AOTC_FLOAT | 16 << 8,
  Float32 = AOTC_FLOAT | 32 << 8,
  Float64 = AOTC_FLOAT | 64 << 8,
};

using Shape = std::vector<int64_t>;

struct Device : aotc_device {
  static constexpr Device cpu() { return {{AOTC_CPU, 0}}; }
  /// For loading, -1 means the thread's current GPU.
  static constexpr Device cuda(int32_t index = -1) { return {{AOTC_CUDA, index}}; }

  friend constexpr bool operator==(Device a, Device b) { return a.type == b.type && a.id == b.id; }
  friend constexpr bool operator!=(Device a, Device b) { return !(a == b); }
};

namespace detail {

/// Throws and frees an error, if there is one.
inline void check(aotc_error* error) {
  if (error == nullptr) return;
  const std::unique_ptr<aotc_error, void (*)(aotc_error*)> owned(error, aotc_error_free);
  throw Error(aotc_error_code(error), aotc_error_message(error));
}

constexpr aotc_dtype toC(DType dtype) {
  const auto value = static_cast<uint16_t>(dtype);
  return {static_cast<uint8_t>(value), static_cast<uint8_t>(value >> 8), 1};
}

constexpr DType fromC(aotc_dtype dtype) { return static_cast<DType>(dtype.code | dtype.bits << 8); }

template <typename T>
constexpr DType dtypeOf() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8,
                "this type has no dtype; use the overload that takes a DType, or bytes()");
  constexpr uint8_t kCode = std::is_same_v<std::remove_cv_t<T>, bool> ? AOTC_BOOL
                            : std::is_floating_point_v<T>             ? AOTC_FLOAT
                            : std::is_signed_v<T>                     ? AOTC_INT
                                                                      : AOTC_UINT;
  return fromC({kCode, 8 * sizeof(T), 1});
}

/// An array that is on the stack if it is short.
template <typename T>
class SmallArray {
 public:
  explicit SmallArray(size_t size) : size_(size) {
    if (size > kInline) heap_.reset(new T[size]);
  }

  size_t size() const { return size_; }
  T* data() { return heap_ ? heap_.get() : inline_; }
  const T* data() const { return heap_ ? heap_.get() : inline_; }

 private:
  static constexpr size_t kInline = 8;
  size_t size_;
  T inline_[kInline];
  /// Copies share it.
  std::shared_ptr<T[]> heap_;
};

}  // namespace detail

/// Such as "float32".
inline std::string name(DType dtype) {
  const char* text = aotc_dtype_name(detail::toC(dtype));
  return text != nullptr ? text : "unknown";
}

/// A view of the caller's memory, or an output, which owns its own. Copies share the elements.
class Tensor {
 public:
  /// The memory must outlast the view's use. Strides count elements; none means row-major.
  /// A view of const data is refused where the model writes.
  template <typename T>
  static Tensor view(T* data, Shape shape, Shape strides = {}) {
    return view(data, detail::dtypeOf<T>(), std::move(shape), std::move(strides));
  }

  template <typename T>
  static Tensor view(T* data, DType dtype, Shape shape, Shape strides = {}) {
    return share(std::shared_ptr<T>(std::shared_ptr<void>(), data), dtype, std::move(shape),
                 std::move(strides));
  }

  /// Like a view, but keeps the memory alive, and so can be donated to a call.
  template <typename T>
  static Tensor share(const std::shared_ptr<T>& data, Shape shape, Shape strides = {}) {
    return share(data, detail::dtypeOf<std::remove_extent_t<T>>(), std::move(shape),
                 std::move(strides));
  }

  template <typename T>
  static Tensor share(const std::shared_ptr<T>& data, DType dtype, Shape shape,
                      Shape strides = {}) {
    if (strides.empty()) strides = rowMajorStrides(shape);
    if (strides.size() != shape.size()) {
      throw Error(AOTC_BAD_INPUT, "a view needs one stride for each dimension");
    }
    auto body = std::make_shared<Body>();
    body->data = const_cast<void*>(static_cast<const void*>(data.get()));
    body->owner = data;
    body->dtype = dtype;
    body->writable = !std::is_const_v<T>;
    body->shape = std::move(shape);
    body->strides = std::move(strides);
    return Tensor(std::move(body));
  }

  /// A tensor of rank 0 that holds its value. Python's int is int64_t, and its float is double.
  template <typename T>
  static Tensor scalar(T value) {
    auto body = std::make_shared<Body>();
    body->data = new (&body->scalar) T(value);
    body->dtype = detail::dtypeOf<T>();
    return Tensor(std::move(body));
  }

  /// Takes over a buffer from the C API.
  static Tensor adopt(aotc_buffer* buffer) {
    Buffer owned(buffer);
    const aotc_tensor& tensor = *aotc_buffer_tensor(buffer);
    auto body = std::make_shared<Body>();
    body->data = tensor.data;
    body->device = {tensor.device};
    body->dtype = detail::fromC(tensor.dtype);
    body->shape.assign(tensor.shape, tensor.shape + tensor.ndim);
    body->strides.assign(tensor.strides, tensor.strides + tensor.ndim);
    body->buffer = std::move(owned);
    return Tensor(std::move(body));
  }

  /// The same memory, said to be on a device, as in `view(address, shape).on(Device::cuda(0))`.
  /// Nothing is copied.
  Tensor on(Device device) const {
    auto body = std::make_shared<Body>();
    body->data = body_->data;
    body->device = device;
    body->dtype = dtype();
    body->writable = writable();
    body->shape = shape();
    body->strides = strides();
    body->owner = body_;
    return Tensor(std::move(body));
  }

  Device device() const { return body_->device; }
  DType dtype() const { return body_->dtype; }
  const Shape& shape() const { return body_->shape; }
  const Shape& strides() const { return body_->strides; }
  bool writable() const { return body_->writable; }

  int64_t numel() const {
    int64_t count = 1;
    for (const int64_t size : shape()) count *= size;
    return count;
  }

  /// Whether it is row-major. An output has the order of dimensions that it had in PyTorch.
  bool contiguous() const {
    int64_t stride = 1;
    for (size_t d = shape().size(); d-- > 0; stride *= shape()[d]) {
      if (shape()[d] != 1 && strides()[d] != stride) return numel() == 0;
    }
    return true;
  }

  /// The first element, at an address on the tensor's device. Throws if `T` is not the dtype.
  template <typename T>
  T* data() const {
    constexpr DType kWanted = detail::dtypeOf<T>();
    if (kWanted != dtype()) {
      throw Error(AOTC_BAD_INPUT, "the tensor holds " + name(dtype()) + ", not " + name(kWanted));
    }
    return static_cast<T*>(body_->data);
  }

  /// The first element, whatever the dtype.
  void* bytes() const { return body_->data; }

  /// For the C API or DLPack. It points into this tensor.
  aotc_tensor raw() const {
    return {body_->data,
            device(),
            static_cast<int32_t>(shape().size()),
            detail::toC(dtype()),
            shape().data(),
            strides().data(),
            0};
  }

 private:
  friend class Session;
  template <typename T>
  friend class detail::SmallArray;

  struct FreeBuffer {
    void operator()(aotc_buffer* buffer) const { aotc_buffer_free(buffer); }
  };
  using Buffer = std::unique_ptr<aotc_buffer, FreeBuffer>;

  struct Body {
    void* data = nullptr;
    Device device = Device::cpu();
    DType dtype = DType::Float32;
    bool writable = true;
    Shape shape;
    Shape strides;
    Buffer buffer;
    std::shared_ptr<const void> owner;
    alignas(8) unsigned char scalar[8] = {};
  };

  Tensor() = default;
  explicit Tensor(std::shared_ptr<const Body> body) : body_(std::move(body)) {}

  static Shape rowMajorStrides(const Shape& shape) {
    Shape strides(shape.size());
    uint64_t stride = 1;  // Unsigned: a shape that overflows is refused later.
    for (size_t d = shape.size(); d-- > 0; stride *= static_cast<uint64_t>(shape[d])) {
      strides[d] = static_cast<int64_t>(stride);
    }
    return strides;
  }

  std::shared_ptr<const Body> body_;
};

}  // namespace aotc

#endif
