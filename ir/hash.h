#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace aotc::ir {

/// A 128-bit structural hash, the same on every host. Expressions are equal when theirs are.
struct Hash {
  uint64_t low = 0;
  uint64_t high = 0;

  Hash& add(const Hash& other);
  Hash& add(int64_t number);
  Hash& add(std::string_view text);

  auto operator<=>(const Hash&) const = default;
};

/// For unordered containers of anything with a `hash()`.
struct ByHash {
  size_t operator()(const Hash& hash) const { return hash.low; }
  template <typename T>
  size_t operator()(const T& item) const {
    return item.hash().low;
  }
};

}  // namespace aotc::ir
