#include "support/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <functional>
#include <system_error>

#include "support/error.h"

namespace aotc::support {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
/// More than any address space, and small enough to round without overflow.
constexpr size_t kLargestSize = size_t{1} << 60;

std::byte* mapZeros(size_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return data == MAP_FAILED ? nullptr : static_cast<std::byte*>(data);
}

/// Starts on a huge page's boundary, without which the first huge page would be lost.
std::byte* mapHugeZeros(size_t size) {
  size = roundUp(size, static_cast<size_t>(getpagesize()));
  std::byte* region = mapZeros(size + kHugePage);
  if (region == nullptr) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(region);
  const size_t head = roundUp(address, kHugePage) - address;
  if (head != 0) munmap(region, head);
  munmap(region + head + size, kHugePage - head);
  madvise(region + head, size, MADV_HUGEPAGE);  // Only advice, so it may fail.
  return region + head;
}

void advise(Bytes bytes, int advice) {
  const auto page = static_cast<size_t>(getpagesize());
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  const uintptr_t begin = roundUp(start, page);
  const uintptr_t end = (start + bytes.size()) / page * page;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, advice);
}

}  // namespace

Bytes overlapOf(Bytes a, Bytes b) {
  const std::byte* begin = std::max(a.data(), b.data(), std::less());
  const std::byte* end = std::min(a.data() + a.size(), b.data() + b.size(), std::less());
  return std::less()(begin, end) ? Bytes(begin, end) : Bytes();
}

void discardPages(Bytes bytes) { advise(bytes, MADV_DONTNEED); }

void requestPages(Bytes bytes) { advise(bytes, MADV_WILLNEED); }

void expectFewPages(Bytes bytes) {
  advise(bytes, MADV_NOHUGEPAGE);
  advise(bytes, MADV_RANDOM);
}

Mapping Mapping::anonymous(size_t size) {
  if (size == 0) return {};
  std::byte* data = nullptr;
  if (size <= kLargestSize) data = size < kHugePage ? mapZeros(size) : mapHugeZeros(size);
  if (data == nullptr) throw Error(Code::OutOfMemory, "cannot allocate ", size, " bytes");
  return {data, size};
}

Mapping Mapping::ofFile(int descriptor, size_t size) {
  if (size == 0) return {};
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) {
    const int cause = errno;
    throw Error(cause == ENOMEM ? Code::OutOfMemory : Code::Io, "cannot map ", size,
                " bytes: ", std::generic_category().message(cause));
  }
  if (size >= kHugePage) madvise(data, size, MADV_HUGEPAGE);
  Mapping mapping(data, size);
  mapping.isOfFile_ = true;
  return mapping;
}

Mapping Mapping::copyOf(Bytes bytes) {
  Mapping copy = anonymous(bytes.size());
  std::ranges::copy(bytes, copy.data());
  return copy;
}

Mapping::~Mapping() {
  lease_.reset();  // It may be replacing the pages.
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace aotc::support
