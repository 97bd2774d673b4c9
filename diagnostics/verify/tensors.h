// The tensors that verification compares. All are on the host and, unless it says so, row-major.
#pragma once

#include <aotc/artifact.h>

#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "support/memory.h"

namespace aotc::diagnostics::verify {

/// By key: "input/N" for a call's inputs, and "output/N", "written/N" and "state/NAME" for its
/// results. An input that the call writes is "written".
using Tensors = std::map<std::string, Tensor, std::less<>>;

constexpr std::string_view kInput = "input/";
constexpr std::string_view kOutput = "output/";
constexpr std::string_view kWritten = "written/";
constexpr std::string_view kState = "state/";

inline std::string keyOf(std::string_view kind, std::string_view name) {
  return std::string(kind).append(name);
}
inline std::string keyOf(std::string_view kind, size_t position) {
  return keyOf(kind, std::to_string(position));
}

/// What a call gave: results, or else why it failed.
struct Outcome {
  Tensors results;
  std::string error;
};

/// A writable copy of a tensor in any layout.
Tensor copyOf(const aotc_tensor& tensor);
/// Either may have any layout. Compares bits.
bool isSame(const Tensor& a, const Tensor& b);
bool isFloat(DType dtype);
/// Such as "float32[2, 3]".
std::string typeOf(const Tensor& tensor);

/// Reads a tensor's elements as numbers. The tensor must outlive it.
class Numbers {
 public:
  explicit Numbers(const Tensor& tensor);

  size_t size() const { return size_; }
  double operator[](size_t i) const { return read_(data_, i); }

 private:
  const std::byte* data_;
  size_t size_;
  double (*read_)(const std::byte*, size_t);
};

/// Made-up values for those of the `keys` that are floats and all zeros in `state`. An entry point
/// that only reads what another has written would otherwise be tried on nothing.
Tensors noiseForBlankState(const Tensors& state, const std::set<std::string>& keys);
/// The same for bools and integers, whose elements become `count`, but for every third.
Tensors countsForBlankState(const Tensors& state, const std::set<std::string>& keys, uint8_t count);

bool hasNan(const Tensor& tensor);
bool hasInfinity(const Tensor& tensor);

/// From the bytes of a safetensors file, which `owner` keeps alive if it is not null.
Tensors unpack(support::Bytes file, const std::shared_ptr<const void>& owner = nullptr);
Tensors readFile(const std::filesystem::path& path);
void writeFile(const std::filesystem::path& path, const Tensors& tensors);

}  // namespace aotc::diagnostics::verify
