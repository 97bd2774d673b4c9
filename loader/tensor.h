// Tensors in any layout: describing, comparing and copying them.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "loader/block_cache.h"
#include "loader/include/aotc/aotc.h"
#include "loader/thread_pool.h"

/// A dense tensor that owns its memory.
struct aotc_buffer {
  /// `order` lists the dimensions from outermost to innermost. Throws Error.
  aotc_buffer(aotc_dtype dtype, const int64_t* shape, std::span<const int32_t> order,
              aotc::loader::BlockCache& cache);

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

/// Such as "float32[2, 3]".
std::string describe(const aotc_tensor& tensor);

/// What makes a caller's tensor unusable, or null. The rest of this file needs usable tensors.
const char* faultOf(const aotc_tensor& tensor);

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

/// These three take tensors of the same shape and dtype, at any alignment.
bool sameLayout(const aotc_tensor& a, const aotc_tensor& b);
/// Compares bits.
bool sameElements(const aotc_tensor& a, const aotc_tensor& b);
/// `to` overlaps nothing; with a pool of one thread, it may overlap itself.
void copyTensor(const aotc_tensor& to, const aotc_tensor& from, ThreadPool& pool);

}  // namespace aotc::loader
