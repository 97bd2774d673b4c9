#pragma once

#include <aotc/tensor.h>

#include <string>

namespace aotc::triton {

inline size_t elementBytes(DType dtype) { return static_cast<uint16_t>(dtype) >> 8 >> 3; }

/// Throws if the number overflows.
inline size_t denseBytes(DType dtype, const Shape& shape) {
  size_t bytes = elementBytes(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      throw Error(AOTC_BAD_INPUT, "a tensor has too many elements");
    }
  }
  return bytes;
}

/// As Triton's protocol has it, such as "FP32".
inline std::string tritonName(DType dtype) {
  const std::string bits = std::to_string(8 * elementBytes(dtype));
  switch (static_cast<uint8_t>(dtype)) {
    case AOTC_INT: return "INT" + bits;
    case AOTC_UINT: return "UINT" + bits;
    case AOTC_FLOAT: return "FP" + bits;
    case AOTC_BFLOAT: return "BF" + bits;
    default: return "BOOL";
  }
}

}  // namespace aotc::triton
