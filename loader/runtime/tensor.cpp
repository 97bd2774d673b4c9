#include "loader/runtime/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "loader/format/dtypes.h"
#include "loader/names.h"

namespace aotc::loader {
namespace {

size_t elementBytes(const aotc_tensor& tensor) { return tensor.dtype.bits / 8; }

int64_t byteStride(const aotc_tensor& tensor, int dimension) {
  auto stride = static_cast<int64_t>(elementBytes(tensor));
  if (tensor.strides != nullptr) return stride * tensor.strides[dimension];
  for (int inner = dimension + 1; inner < tensor.ndim; ++inner) stride *= tensor.shape[inner];
  return stride;
}

/// The fewest axes that visit every element of two tensors that are not empty. The first axis has
/// the smallest stride in `to`. There is always one.
class Walk {
 public:
  Walk(const aotc_tensor& to, const aotc_tensor& from) {
    size_t count = 0;
    for (int d = 0; d < to.ndim; ++d) {
      if (to.shape[d] != 1) axes_[count++] = {to.shape[d], byteStride(to, d), byteStride(from, d)};
    }
    const auto element = static_cast<int64_t>(elementBytes(to));
    if (count == 0) axes_[count++] = {1, element, element};
    std::ranges::sort(std::span(axes_).first(count), {},
                      [](const Axis& axis) { return std::abs(axis.to); });
    for (size_t next = 1; next < count; ++next) {
      Axis& last = axes_[count_ - 1];
      if (axes_[next].to == last.to * last.size && axes_[next].from == last.from * last.size) {
        last.size *= axes_[next].size;
      } else {
        axes_[count_++] = axes_[next];
      }
    }
  }

  std::span<const Axis> axes() const { return std::span(axes_).first(count_); }
  const Axis& row() const { return axes_[0]; }

  int64_t rowCount() const {
    int64_t rows = 1;
    for (const Axis& axis : axes().subspan(1)) rows *= axis.size;
    return rows;
  }

  /// Calls `visit(toOffset, fromOffset)` for the start of each row in [begin, end).
  template <typename Visit>
  void forEachRow(int64_t begin, int64_t end, const Visit& visit) const {
    std::array<int64_t, kMaxRank> index;
    int64_t to = 0;
    int64_t from = 0;
    int64_t rest = begin;
    for (size_t a = 1; a < count_; rest /= axes_[a++].size) {
      index[a] = rest % axes_[a].size;
      to += index[a] * axes_[a].to;
      from += index[a] * axes_[a].from;
    }
    for (int64_t row = begin; row < end; ++row) {
      visit(to, from);
      for (size_t a = 1; a < count_; ++a) {
        const bool carries = ++index[a] == axes_[a].size;
        const int64_t step = carries ? 1 - axes_[a].size : 1;
        to += step * axes_[a].to;
        from += step * axes_[a].from;
        if (!carries) break;
        index[a] = 0;
      }
    }
  }

 private:
  std::array<Axis, kMaxRank> axes_;
  size_t count_ = 1;
};

struct Copy {
  Walk walk;
  std::byte* to;
  const std::byte* from;

  template <size_t kElementBytes>
  static void rows(const void* closure, int64_t begin, int64_t end) {
    const Copy& copy = *static_cast<const Copy*>(closure);
    const Axis row = copy.walk.row();
    const bool dense = row.to == kElementBytes && row.from == kElementBytes;
    copy.walk.forEachRow(begin, end, [&](int64_t toOffset, int64_t fromOffset) {
      std::byte* to = copy.to + toOffset;
      const std::byte* from = copy.from + fromOffset;
      if (dense) {
        std::memcpy(to, from, row.size * kElementBytes);
        return;
      }
      for (int64_t i = 0; i < row.size; ++i) {
        std::memcpy(to + i * row.to, from + i * row.from, kElementBytes);
      }
    });
  }
};

/// The addresses from a tensor's lowest byte to just past its highest.
struct Extent {
  uintptr_t begin;
  uintptr_t end;
};

Extent extentOf(const aotc_tensor& tensor) {
  const auto first = reinterpret_cast<uintptr_t>(firstElement(tensor));
  Extent extent{first, first + elementBytes(tensor)};
  for (int d = 0; d < tensor.ndim; ++d) {
    if (tensor.shape[d] == 1) continue;
    const int64_t reach = (tensor.shape[d] - 1) * byteStride(tensor, d);
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

/// Calls `visit(position)` for each byte of each element that lies in `window`.
template <typename Visit>
void forEachByte(const aotc_tensor& tensor, Extent window, const Visit& visit) {
  const Walk walk(tensor, tensor);
  const uintptr_t first = reinterpret_cast<uintptr_t>(firstElement(tensor)) - window.begin;
  walk.forEachRow(0, walk.rowCount(), [&](int64_t offset, int64_t /*same*/) {
    for (int64_t i = 0; i < walk.row().size; ++i) {
      for (size_t byte = 0; byte < elementBytes(tensor); ++byte) {
        const uintptr_t position = first + offset + i * walk.row().to + byte;
        if (position < window.end - window.begin) visit(position);
      }
    }
  });
}

}  // namespace

const char* nameOf(aotc_dtype dtype) {
  const DTypeInfo* known = findDType(dtype);
  return known != nullptr && known->kind != DTypeKind::Complex ? known->name : nullptr;
}

std::string describe(const aotc_tensor& tensor) {
  const aotc_dtype dtype = tensor.dtype;
  const char* name = nameOf(dtype);
  std::string text = name != nullptr ? name
                                     : concat("dtype(code ", dtype.code, ", bits ", dtype.bits,
                                              ", lanes ", dtype.lanes, ")");
  text += '[';
  for (int d = 0; d < tensor.ndim; ++d) text += concat(d == 0 ? "" : ", ", tensor.shape[d]);
  return text + ']';
}

const char* faultOf(const aotc_tensor& tensor, bool mayBeOnGpu) {
  constexpr int32_t kPinnedHost = 3;  // DLPack's kDLCUDAHost.
  if (tensor.device.type != AOTC_CPU && tensor.device.type != kPinnedHost) {
    if (!mayBeOnGpu) return "it is not on the CPU";
    if (!isOnGpu(tensor)) return "it is neither on the CPU nor on a CUDA device";
  }
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank) return "its rank is not between 0 and 64";
  if (tensor.ndim > 0 && tensor.shape == nullptr) return "its shape is a null pointer";
  int64_t bits = tensor.dtype.bits;
  bool empty = false;
  for (const int64_t size : shapeOf(tensor)) {
    if (size < 0) return "it has a negative size";
    empty |= size == 0;
    if (size != 0 && __builtin_mul_overflow(bits, size, &bits)) return "it has too many elements";
  }
  return tensor.data == nullptr && !empty ? "its data is a null pointer" : nullptr;
}

size_t denseBytes(const aotc_tensor& tensor) {
  size_t bytes = elementBytes(tensor);
  for (const int64_t size : shapeOf(tensor)) bytes *= size;
  return bytes;
}

void denseStrides(const int64_t* shape, std::span<const int32_t> order, int64_t* strides) {
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= std::max<int64_t>(shape[order[i]], 1);
  }
}

bool isDense(const aotc_tensor& tensor, std::span<const int32_t> order) {
  int64_t stride = 1;
  int inner = tensor.ndim;
  for (size_t i = order.size(); i-- > 0;) {
    const int d = order[i];
    if (tensor.shape[d] == 1) continue;
    const bool fits = tensor.strides != nullptr ? tensor.strides[d] == stride : d < inner;
    if (!fits) return denseBytes(tensor) == 0;
    stride *= tensor.shape[d];
    inner = d;
  }
  return true;
}

bool overlap(const aotc_tensor& a, const aotc_tensor& b) {
  if (denseBytes(a) == 0 || denseBytes(b) == 0) return false;
  const Extent first = extentOf(a);
  const Extent second = extentOf(b);
  const Extent shared{std::max(first.begin, second.begin), std::min(first.end, second.end)};
  if (shared.begin >= shared.end) return false;
  if (firstElement(a) == firstElement(b)) return true;

  std::vector<bool> used(shared.end - shared.begin);
  bool found = false;
  forEachByte(a, shared, [&](size_t position) { used[position] = true; });
  forEachByte(b, shared, [&](size_t position) { found = found || used[position]; });
  return found;
}

bool overlapsItself(const aotc_tensor& tensor) {
  if (tensor.strides == nullptr || denseBytes(tensor) == 0) return false;
  const Walk walk(tensor, tensor);
  auto reach = static_cast<int64_t>(elementBytes(tensor));
  bool nested = true;
  for (const Axis& axis : walk.axes()) {
    nested = nested && std::abs(axis.to) >= reach;
    reach += (axis.size - 1) * std::abs(axis.to);
  }
  if (nested) return false;
  if (denseBytes(tensor) > static_cast<size_t>(reach)) return true;

  std::vector<bool> used(reach);
  bool found = false;
  forEachByte(tensor, extentOf(tensor), [&](size_t position) {
    found = found || used[position];
    used[position] = true;
  });
  return found;
}

Block borrow(const aotc_allocator& allocator, const aotc_tensor& tensor, void* stream) {
  const size_t bytes = denseBytes(tensor);
  void* data = allocator.allocate(allocator.context, &tensor, stream);
  if (data == nullptr)
    throw Error(Code::OutOfMemory, "the allocator cannot give ", bytes, " bytes");
  std::shared_ptr<void> owner(data, [allocator, stream](void* memory) {
    allocator.deallocate(allocator.context, memory, stream);
  });
  const size_t alignment = isOnGpu(tensor) ? 256 : kCacheLine;
  if (reinterpret_cast<uintptr_t>(data) % alignment != 0) {
    throw Error(Code::BadInput, "the allocator's memory is not aligned to ", alignment, " bytes");
  }
  return {data, bytes, std::move(owner)};
}

Block borrowBytes(const aotc_allocator& allocator, size_t bytes, aotc_device device, void* stream) {
  if (bytes > INT64_MAX / 8) throw Error(Code::OutOfMemory, "cannot allocate ", bytes, " bytes");
  const auto size = std::max<int64_t>(static_cast<int64_t>(bytes), 1);
  const int64_t stride = 1;
  return borrow(allocator, {nullptr, device, 1, {AOTC_UINT, 8, 1}, &size, &stride}, stream);
}

std::vector<Axis> axesOf(const aotc_tensor& to, const aotc_tensor& from) {
  const Walk walk(to, from);
  return {walk.axes().begin(), walk.axes().end()};
}

bool sameLayout(const aotc_tensor& a, const aotc_tensor& b) {
  return denseBytes(a) == 0 || std::ranges::all_of(Walk(a, b).axes(), [](const Axis& axis) {
           return axis.to == axis.from;
         });
}

bool sameElements(const aotc_tensor& a, const aotc_tensor& b) {
  if (denseBytes(a) == 0 || (firstElement(a) == firstElement(b) && sameLayout(a, b))) return true;
  const Walk walk(a, b);
  const Axis row = walk.row();
  const auto element = static_cast<int64_t>(elementBytes(a));
  const int64_t step = row.to == element && row.from == element ? row.size : 1;
  bool same = true;
  walk.forEachRow(0, walk.rowCount(), [&](int64_t inA, int64_t inB) {
    for (int64_t i = 0; same && i < row.size; i += step) {
      same = std::memcmp(firstElement(a) + inA + i * row.to, firstElement(b) + inB + i * row.from,
                         step * element) == 0;
    }
  });
  return same;
}

void copyTensor(const aotc_tensor& to, const aotc_tensor& from, ThreadPool& pool) {
  constexpr size_t kWorthThreads = size_t{256} << 10;
  const size_t bytes = denseBytes(to);
  if (bytes == 0) return;
  const Copy copy{Walk(to, from), firstElement(to), firstElement(from)};
  const size_t element = elementBytes(to);
  const aotc_task task = element == 1   ? Copy::rows<1>
                         : element == 2 ? Copy::rows<2>
                         : element == 4 ? Copy::rows<4>
                                        : Copy::rows<8>;
  if (bytes < kWorthThreads) {
    task(&copy, 0, copy.walk.rowCount());
  } else {
    ThreadPool::Lease(pool).parallelFor(task, &copy, copy.walk.rowCount());
  }
}

}  // namespace aotc::loader

aotc_buffer::aotc_buffer(aotc_dtype dtype, const int64_t* shape, std::span<const int32_t> order,
                         aotc::loader::BlockCache& cache)
    : aotc_buffer(dtype, shape, order, aotc_device{AOTC_CPU, 0}) {
  hold(cache.take(aotc::loader::denseBytes(tensor)));
}

aotc_buffer::aotc_buffer(aotc_dtype dtype, const int64_t* shape, std::span<const int32_t> order,
                         aotc_device device)
    : dimensions(std::make_unique_for_overwrite<int64_t[]>(2 * order.size())) {
  int64_t* strides = std::copy_n(shape, order.size(), dimensions.get());
  aotc::loader::denseStrides(shape, order, strides);
  tensor = {.device = device,
            .ndim = static_cast<int32_t>(order.size()),
            .dtype = dtype,
            .shape = dimensions.get(),
            .strides = strides};
}

void aotc_buffer::hold(aotc::loader::Block memory) {
  block = std::move(memory);
  tensor.data = block.data();
}
