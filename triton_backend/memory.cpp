#include "triton_backend/memory.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "triton_backend/cuda_driver.h"
#include "triton_backend/dtypes.h"

namespace aotc::triton {
namespace {

bool isGpu(Device device) { return device.type == AOTC_CUDA; }

/// Aligned so that the loader need not copy it again.
std::shared_ptr<std::byte> allocate(size_t bytes, Device device) {
  if (isGpu(device)) return cuda::allocate(device.id, bytes);
  constexpr std::align_val_t kAlignment{64};
  return {static_cast<std::byte*>(::operator new(bytes, kAlignment)),
          [](std::byte* memory) { ::operator delete(memory, kAlignment); }};
}

/// Appends the elements, in row-major order, to `to`. Returns its new end.
template <size_t kBytes>
std::byte* pack(std::byte* to, const std::byte* from, std::span<const int64_t> shape,
                const int64_t* strides) {
  const int64_t step = strides[0] * kBytes;
  if (shape.size() > 1) {
    for (int64_t i = 0; i < shape[0]; ++i) {
      to = pack<kBytes>(to, from + i * step, shape.subspan(1), strides + 1);
    }
    return to;
  }
  for (int64_t i = 0, count = shape[0]; i < count; ++i, to += kBytes) {
    std::memcpy(to, from + i * step, kBytes);
  }
  return to;
}

}  // namespace

Region regionOf(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.bytes()), denseBytes(tensor.dtype(), tensor.shape()),
          tensor.device()};
}

Tensor tensorIn(Region region, DType dtype, Shape shape) {
  return Tensor::view(region.data, dtype, std::move(shape)).on(region.device);
}

void copy(Region to, Region from) {
  if (from.bytes == 0) return;
  if (isGpu(to.device) || isGpu(from.device)) {
    cuda::copy((isGpu(to.device) ? to : from).device.id, to.data, from.data, from.bytes);
  } else {
    std::memcpy(to.data, from.data, from.bytes);
  }
}

Tensor rowMajor(const Tensor& dense) {
  if (dense.contiguous()) return dense;
  Region source = regionOf(dense);
  std::shared_ptr<std::byte> downloaded;
  if (isGpu(source.device)) {
    downloaded = allocate(source.bytes, Device::cpu());
    const Region onHost{downloaded.get(), source.bytes, Device::cpu()};
    copy(onHost, std::exchange(source, onHost));
  }
  const auto result = allocate(source.bytes, Device::cpu());
  const size_t bytes = elementBytes(dense.dtype());
  const auto packer = bytes == 1 ? pack<1> : bytes == 2 ? pack<2> : bytes == 4 ? pack<4> : pack<8>;
  packer(result.get(), source.data, dense.shape(), dense.strides().data());
  return Tensor::share(result, dense.dtype(), dense.shape());
}

Tensor InputBuffer::join(std::span<const Region> pieces, const Port& port, Shape shape,
                         Device device) {
  const size_t bytes = denseBytes(port.dtype, shape);
  const auto isThere = [device](const Region& piece) { return piece.device == device; };
  // The loader uploads from the host by itself, and wants numbers there.
  if (bytes == 0 || port.scalar || std::ranges::none_of(pieces, isThere)) device = Device::cpu();

  // An HTTP body puts elements at any address, and a client's shared memory is not ours to write.
  if (pieces.size() == 1 && pieces[0].device == device && !port.written &&
      reinterpret_cast<uintptr_t>(pieces[0].data) % elementBytes(port.dtype) == 0) {
    return tensorIn(pieces[0], port.dtype, std::move(shape));
  }
  const Region whole = reserve(bytes, device);
  size_t offset = 0;
  for (const Region& piece : pieces) {
    copy(whole.slice(offset, piece.bytes), piece);
    offset += piece.bytes;
  }
  return tensorIn(whole, port.dtype, std::move(shape));
}

Region InputBuffer::reserve(size_t bytes, Device device) {
  if (bytes > memory_.bytes || device != memory_.device) {
    memory_ = {nullptr, 0, Device::cpu()};
    owner_.reset();
    owner_ = allocate(bytes, device);
    memory_ = {owner_.get(), bytes, device};
  }
  return memory_.slice(0, bytes);
}

}  // namespace aotc::triton
