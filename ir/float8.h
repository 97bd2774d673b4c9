// The float8 dtypes, which only the tensors of an imported graph have, and the operands that a
// library multiplies. Decomposition holds such a tensor as a u8 one, so `DType` does not list them.
#pragma once

#include "ir/dtype.h"
#include "loader/format/dtypes.h"

namespace aotc::ir {

inline constexpr DType kFloat8E4M3{loader::kFloat8Bit | 1};
inline constexpr DType kFloat8E5M2{loader::kFloat8Bit | 2};
inline constexpr DType kFloat8E4M3Uz{loader::kFloat8Bit | 3};
inline constexpr DType kFloat8E5M2Uz{loader::kFloat8Bit | 4};
inline constexpr DType kFloat8E8M0{loader::kFloat8Bit | 5};

inline bool isFloat8(DType dtype) {
  return (static_cast<uint8_t>(dtype) & loader::kFloat8Bit) != 0;
}

/// The dtype of the tensor that holds one of `dtype`, and that of the arithmetic on it.
inline DType heldAs(DType dtype) { return isFloat8(dtype) ? DType::U8 : dtype; }
inline DType computedAs(DType dtype) { return isFloat8(dtype) ? DType::F32 : dtype; }

}  // namespace aotc::ir
