// Memory that comes straight from the kernel.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

namespace aotc::support {

using Bytes = std::span<const std::byte>;

inline Bytes bytesOf(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view textOf(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

constexpr size_t kCacheLine = 64;

constexpr size_t roundUp(size_t size, size_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

/// The addresses that both have.
Bytes overlapOf(Bytes a, Bytes b);

// These act on the pages that lie wholly within `bytes`, a part of a Mapping.

/// Returns them to the kernel. Unless they are a file's, they must not be read again.
void discardPages(Bytes bytes);
/// Starts reading them from their file.
void requestPages(Bytes bytes);
/// Says that few will be read, so that one does not bring in its neighbours.
void expectFewPages(Bytes bytes);

class FileLease;

/// Owns whole pages. Moving it does not move them.
class Mapping {
 public:
  Mapping() = default;
  /// Writable zeros, on transparent huge pages if large. Throws Error if there is no memory.
  static Mapping anonymous(size_t size);
  /// The start of a file, read-only and shared with other processes. It outlives the descriptor.
  static Mapping ofFile(int descriptor, size_t size);
  static Mapping copyOf(Bytes bytes);

  bool isOfFile() const { return isOfFile_; }
  /// Null unless one protects it from writes to its file.
  FileLease* lease() const { return lease_.get(); }
  void keep(std::shared_ptr<FileLease> lease) { lease_ = std::move(lease); }

  Mapping(Mapping&& other) noexcept { swap(other); }
  Mapping& operator=(Mapping other) noexcept {
    swap(other);
    return *this;
  }
  ~Mapping();

  /// Null if the size is 0.
  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  Bytes bytes() const { return {data_, size_}; }

 private:
  Mapping(void* data, size_t size) : data_(static_cast<std::byte*>(data)), size_(size) {}
  void swap(Mapping& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(isOfFile_, other.isOfFile_);
    lease_.swap(other.lease_);
  }

  std::byte* data_ = nullptr;
  size_t size_ = 0;
  bool isOfFile_ = false;
  std::shared_ptr<FileLease> lease_;
};

}  // namespace aotc::support
