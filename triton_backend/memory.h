// Moves elements between Triton's buffers and tensors, on the host or on a GPU.
#pragma once

#include <aotc/artifact.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

namespace aotc::triton {

/// Bytes that belong to someone else.
struct Region {
  std::byte* data;
  size_t bytes;
  Device device;

  Region slice(size_t offset, size_t count) const { return {data + offset, count, device}; }
  bool overlaps(Region other) const {
    return std::less()(data, other.data + other.bytes) && std::less()(other.data, data + bytes);
  }
};

/// The tensor must be dense.
Region regionOf(const Tensor& tensor);

/// A row-major view.
Tensor tensorIn(Region region, DType dtype, Shape shape);

/// The two must be equally long.
void copy(Region to, Region from);

/// The tensor itself if it is row-major, and otherwise a copy on the host.
Tensor rowMajor(const Tensor& dense);

/// Makes the tensors of one input, and keeps its memory from call to call.
class InputBuffer {
 public:
  /// The pieces, end to end, as a tensor that a model on `device` can take for `port`. A single
  /// piece is used where it lies, if it can be. The result lasts until the next call.
  Tensor join(std::span<const Region> pieces, const Port& port, Shape shape, Device device);

 private:
  Region reserve(size_t bytes, Device device);

  std::shared_ptr<std::byte> owner_;
  Region memory_{nullptr, 0, Device::cpu()};
};

}  // namespace aotc::triton
