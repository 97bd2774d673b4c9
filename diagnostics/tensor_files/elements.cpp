#include "diagnostics/tensor_files/elements.h"

#include <fmt/format.h>

#include <cstring>
#include <functional>
#include "support/halves.h"

namespace aotc::diagnostics {
namespace {

template <typename T>
T elementAt(const std::byte* data, size_t index) {
  T element;
  std::memcpy(&element, data + index * sizeof(T), sizeof(T));
  return element;
}

template <typename T, auto kDecode = std::identity{}>
double read(const std::byte* data, size_t index) {
  return static_cast<double>(kDecode(elementAt<T>(data, index)));
}

}  // namespace

ElementReader readerOf(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8: break;
    case DType::UInt16: return read<uint16_t>;
    case DType::UInt32: return read<uint32_t>;
    case DType::UInt64: return read<uint64_t>;
    case DType::Int8: return read<int8_t>;
    case DType::Int16: return read<int16_t>;
    case DType::Int32: return read<int32_t>;
    case DType::Int64: return read<int64_t>;
    case DType::BFloat16: return read<uint16_t, support::fromBFloat16>;
    case DType::Float16: return read<uint16_t, support::fromFloat16>;
    case DType::Float32: return read<float>;
    case DType::Float64: return read<double>;
  }
  return read<uint8_t>;
}

std::string formatElement(DType dtype, const std::byte* data, size_t index) {
  // A double holds every value of any other dtype.
  if (dtype == DType::Int64) return std::to_string(elementAt<int64_t>(data, index));
  if (dtype == DType::UInt64) return std::to_string(elementAt<uint64_t>(data, index));
  const double value = readerOf(dtype)(data, index);
  switch (detail::toC(dtype).code) {
    case AOTC_BOOL: return value != 0 ? "true" : "false";
    case AOTC_INT:
    case AOTC_UINT: return fmt::format("{:.0f}", value);
    default: return fmt::format("{:.6g}", value);
  }
}

}  // namespace aotc::diagnostics
