// Tensors in any layout: describing, comparing and copying them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "loader/include/aotc/aotc.h"
#include "loader/names.h"
#include "loader/runtime/block_cache.h"

/// A dense tensor that owns its memory.
struct aotc_buffer {
  /// `order` lists the dimensions from outermost to innermost. Throws Error.
  aotc_buffer(aotc_dtype dtype, const int64_t* shape, std::span<const int32_t> order,
              aotc::loader::BlockCache& cache);
  /// It has no memory until `hold`.
  aotc_buffer(aotc_dtype dtype, const int64_t* shape, std::span<const int32_t> order,
              aotc_device device);

  void hold(aotc::loader::Block memory);

  aotc_tensor tensor;
  /// The shape and then the strides.
  std::unique_ptr<int64_t[]> dimensions;
  aotc::loader::Block block;
};

namespace aotc::loader {

constexpr int kMaxRank = 64;

constexpr bool sameDType(aotc_dtype a, aotc_dtype b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}
/// Null for a dtype that no model can have.
const char* nameOf(aotc_dtype dtype);

inline std::span<const int64_t> shapeOf(const aotc_tensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.ndim)};
}
inline std::byte* firstElement(const aotc_tensor& tensor) {
  return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
}

inline bool isOnGpu(const aotc_tensor& tensor) {
  constexpr int32_t kManaged = 13;  // DLPack's kDLCUDAManaged.
  return tensor.device.type == AOTC_CUDA || tensor.device.type == kManaged;
}

/// Such as "float32[2, 3]".
std::string describe(const aotc_tensor& tensor);

/// What makes a caller's tensor unusable, or null. The rest of this file needs usable tensors.
const char* faultOf(const aotc_tensor& tensor, bool mayBeOnGpu = false);

/// The size of a dense copy.
size_t denseBytes(const aotc_tensor& tensor);

/// Fills in the strides of a dense tensor whose dimensions lie in `order`.
void denseStrides(const int64_t* shape, std::span<const int32_t> order, int64_t* strides);
/// Strides that no element depends on are ignored.
bool isDense(const aotc_tensor& tensor, std::span<const int32_t> order);

/// Whether any byte belongs to elements of both. Exact, and quick unless the two interleave.
bool overlap(const aotc_tensor& a, const aotc_tensor& b);
/// Whether two of its elements share memory.
bool overlapsItself(const aotc_tensor& tensor);

/// Memory from a caller's allocator, for a dense tensor that is not empty, or for any purpose.
/// They throw Error.
Block borrow(const aotc_allocator& allocator, const aotc_tensor& tensor, void* stream);
Block borrowBytes(const aotc_allocator& allocator, size_t bytes, aotc_device device, void* stream);

/// One dimension of a walk over two tensors, with strides in bytes.
struct Axis {
  int64_t size;
  int64_t to;
  int64_t from;
};

/// The rest take tensors of the same shape and dtype, at any alignment. This gives the fewest axes
/// that visit every element, if there is one, by rising stride in `to`.
std::vector<Axis> axesOf(const aotc_tensor& to, const aotc_tensor& from);
bool sameLayout(const aotc_tensor& a, const aotc_tensor& b);
/// Compares bits.
bool sameElements(const aotc_tensor& a, const aotc_tensor& b);
/// `to` overlaps nothing; with a pool of one thread, it may overlap itself.
void copyTensor(const aotc_tensor& to, const aotc_tensor& from, ThreadPool& pool);

}  // namespace aotc::loader
