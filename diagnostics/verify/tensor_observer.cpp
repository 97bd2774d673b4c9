#include "diagnostics/verify/tensor_observer.h"

#include <algorithm>
#include <bit>

#include "loader/cuda/runtime.h"

namespace aotc::diagnostics::verify {
namespace {

/// As `aotc_abi_host::call_operator` lays them out.
size_t wordsOf(const format::ForeignValue& value) {
  switch (value.kind()) {
    case format::ForeignValue::BOOL:
    case format::ForeignValue::INT:
    case format::ForeignValue::FLOAT: return 1;
    case format::ForeignValue::COMPLEX: return 2;
    case format::ForeignValue::TENSOR: return 1 + 2 * size_t{value.count()};
    default: return 0;
  }
}

}  // namespace

Tensor fetch(loader::Model& model, const aotc_tensor& tensor) {
  if (!loader::isOnGpu(tensor) || loader::denseBytes(tensor) == 0) return copyOf(tensor);
  // As a run of bytes, since it may have gaps.
  int64_t last = 0;
  for (int d = 0; d < tensor.ndim; ++d) last += (tensor.shape[d] - 1) * tensor.strides[d];
  std::vector<uint8_t> bytes((last + 1) * (tensor.dtype.bits / 8));
  const Tensor staged = Tensor::view(bytes.data(), {std::ssize(bytes)});
  aotc_tensor there = staged.raw();
  there.data = loader::firstElement(tensor);
  there.device = tensor.device;
  model.gpu().copy(staged.raw(), there);

  aotc_tensor here = tensor;
  here.data = bytes.data();
  here.byte_offset = 0;
  here.device = Device::cpu();
  return copyOf(here);
}

void TensorObserver::finish() const {
  if (exception_) std::rethrow_exception(exception_);
}

void TensorObserver::guarded(const std::function<void()>& body) noexcept {
  try {
    if (!exception_) body();
  } catch (...) {
    exception_ = std::current_exception();
  }
}

Tensor TensorObserver::read(const void* data, format::DType dtype, const Shape& shape,
                            const Shape& strides) {
  return fetch(model_, {.data = const_cast<void*>(data),
                        .device = model_.isForGpu() ? model_.gpu().device() : Device::cpu(),
                        .ndim = static_cast<int32_t>(shape.size()),
                        .dtype = loader::dtypeOf(static_cast<loader::schema::DType>(dtype)),
                        .shape = shape.data(),
                        .strides = strides.data()});
}

void TensorObserver::endLaunch(const void* result, const int64_t* sizes) noexcept {
  guarded([&] {
    const format::Work& work = provenance_.launches(launch_);
    if (work.dtype() == format::DTYPE_UNSPECIFIED) return;
    Shape shape;
    for (const int64_t size : work.shape()) shape.push_back(size >= 0 ? size : *sizes++);
    Shape strides(shape.size());
    loader::denseStrides(shape.data(), {work.order().data(), shape.size()}, strides.data());
    const auto kernel = static_cast<int>(entry_.launches().at(launch_).kernel());
    observe_({work.nodes(), work.has_equals() ? &work.equals() : nullptr,
              [&] { return read(result, work.dtype(), shape, strides); },
              entry_.kernels().at(kernel).name().starts_with("joined_")});
  });
}

void TensorObserver::calledOperator(int64_t index, const int64_t* words) noexcept {
  guarded([&] {
    const auto& all = provenance_.foreign_calls();
    const auto work = std::ranges::find(all, index, &format::ForeignWork::call);
    if (work == all.end()) return;
    const format::ForeignCall& call = build_.foreign_calls(static_cast<int>(index));
    for (const format::ForeignValue& argument : call.arguments()) words += wordsOf(argument);
    int position = 0;
    for (const format::ForeignValue& result : call.results()) {
      const int64_t* own = std::exchange(words, words + wordsOf(result));
      if (result.kind() != format::ForeignValue::TENSOR) continue;
      const size_t rank = result.count();
      Shape shape(own + 1, own + 1 + rank);
      Shape strides(own + 1 + rank, own + 1 + 2 * rank);
      if (result.is_complex()) {
        for (int64_t& stride : strides) stride *= 2;
        shape.push_back(2);
        strides.push_back(1);
      }
      const bool isValue =
          position < work->results_size() && !work->results(position).name().empty();
      observe_({work->nodes(), isValue ? &work->results(position) : nullptr,
                [&] { return read(std::bit_cast<void*>(*own), result.dtype(), shape, strides); }});
      ++position;
    }
  });
}

}  // namespace aotc::diagnostics::verify
