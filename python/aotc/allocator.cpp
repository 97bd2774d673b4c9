#include "python/aotc/allocator.h"

#include <span>

namespace nb = nanobind;

namespace aotc::python {

Allocator::Allocator(nb::handle make, bool outputsOnly)
    : make_(make), callbacks_{allocate, deallocate, this, outputsOnly ? 1 : 0} {}

nb::object Allocator::objectOf(const aotc_tensor& output) {
  const auto found = lent_.find(output.data);
  return found != lent_.end() ? found->second : nb::object(call(output)[0]);
}

void Allocator::rethrow() const {
  if (raised_) std::rethrow_exception(raised_);
}

nb::tuple Allocator::call(const aotc_tensor& tensor) const {
  const auto listOf = [&](const int64_t* numbers) {
    nb::list list;
    for (const int64_t number : std::span(numbers, tensor.ndim)) list.append(number);
    return list;
  };
  const nb::object gpu =
      tensor.device.type == AOTC_CPU ? nb::none() : nb::object(nb::int_(tensor.device.id));
  return nb::cast<nb::tuple>(
      make_(aotc_dtype_name(tensor.dtype), listOf(tensor.shape), listOf(tensor.strides), gpu));
}

void* Allocator::allocate(void* context, const aotc_tensor* tensor, void* /*stream*/) noexcept {
  Allocator& self = *static_cast<Allocator*>(context);
  const nb::gil_scoped_acquire lock;
  try {
    const nb::tuple made = self.call(*tensor);
    void* data = reinterpret_cast<void*>(nb::cast<uintptr_t>(made[1]));
    self.lent_[data] = made[0];
    return data;
  } catch (const std::exception&) {
    self.raised_ = std::current_exception();
    return nullptr;
  }
}

void Allocator::deallocate(void* context, void* data, void* /*stream*/) noexcept {
  const nb::gil_scoped_acquire lock;
  static_cast<Allocator*>(context)->lent_.erase(data);
}

}  // namespace aotc::python
