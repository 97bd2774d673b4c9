// Takes one call's memory from a Python function, such as one that makes torch tensors.
#pragma once

#include <aotc/aotc.h>
#include <nanobind/nanobind.h>

#include <exception>
#include <unordered_map>

namespace aotc::python {

/// It must outlast the buffers of the call. Its callbacks take the interpreter's lock; the rest
/// needs that held.
class Allocator {
 public:
  /// `make(dtype, shape, strides, gpu)` returns an object and the address of its memory. `gpu` is a
  /// device's number, or None.
  Allocator(nanobind::handle make, bool outputsOnly);
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  const aotc_allocator* get() const { return &callbacks_; }

  /// The object that holds an output, or for an empty one a new object.
  nanobind::object objectOf(const aotc_tensor& output);
  /// Throws what `make` last raised, if anything.
  void rethrow() const;

 private:
  nanobind::tuple call(const aotc_tensor& tensor) const;
  static void* allocate(void* context, const aotc_tensor* tensor, void* stream) noexcept;
  static void deallocate(void* context, void* data, void* stream) noexcept;

  nanobind::handle make_;
  aotc_allocator callbacks_;
  std::unordered_map<void*, nanobind::object> lent_;
  std::exception_ptr raised_;
};

}  // namespace aotc::python
