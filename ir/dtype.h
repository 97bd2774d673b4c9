#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace aotc::ir {

/// Numbered as in loader/format/dtypes.h, which says all else about each.
enum class DType : uint8_t { Bool = 1, U8, I8, I16, I32, I64, F16, BF16, F32, F64, U16, U32, U64 };

/// The short name of IR text, such as "f32".
std::string_view name(DType dtype);
std::optional<DType> parseDType(std::string_view text);

int byteSize(DType dtype);
bool isFloat(DType dtype);
/// False for bool.
bool isInteger(DType dtype);
/// True for floats and signed integers.
bool isSigned(DType dtype);
inline bool isHalf(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

}  // namespace aotc::ir
