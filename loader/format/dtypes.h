// Every dtype, and its spelling in each format. python/aotc/_dtypes.py is Python's table.
//
// A new dtype is a row in each. The enums that name one are artifact.proto's and `ir::DType`, by
// its `number`, and those of the public headers, which stand alone.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace aotc::loader {

enum class DTypeKind : uint8_t { Bool, Unsigned, Signed, Float, Float8, Complex };

/// A complex dtype has the number of its parts, and this bit. No artifact holds such a number.
inline constexpr uint8_t kComplexBit = 0x80;
/// Nor does any hold that of a float8 dtype, which has this bit.
inline constexpr uint8_t kFloat8Bit = 0x40;

/// A spelling is empty where we neither read nor write the dtype in that format.
struct DTypeInfo {
  /// As in the metadata, and in `ir::DType`.
  int number;
  std::string_view irName;
  /// Torch's, which messages use.
  const char* name;
  int bytes;
  DTypeKind kind;
  /// DLPack's `DLDataTypeCode`, which is also the code of an `aotc_dtype`.
  uint8_t dlpack;
  std::string_view safetensors;
  /// Without the mark of its byte order.
  std::string_view numpy;
  /// The `ScalarType` of a .pt2 archive's schema.
  int64_t pt2;
  /// The `c10::ScalarType`, as an operator's schema gives a default.
  int64_t c10;
  /// The global by which `torch.save` names it.
  std::string_view pickle;

  /// Whether a model's tensor can have it. The others are held as tensors of one that can.
  constexpr bool isNative() const {
    return kind != DTypeKind::Complex && kind != DTypeKind::Float8;
  }

  /// As an `aotc_dtype`.
  template <typename DLDataType>
  constexpr DLDataType as() const {
    return {dlpack, static_cast<uint8_t>(8 * bytes), 1};
  }
};

inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {1, "bool", "bool", 1, DTypeKind::Bool, 6, "BOOL", "b1", 12, 11, "torch.BoolStorage"},
    {2, "u8", "uint8", 1, DTypeKind::Unsigned, 1, "U8", "u1", 1, 0, "torch.ByteStorage"},
    {3, "i8", "int8", 1, DTypeKind::Signed, 0, "I8", "i1", 2, 1, "torch.CharStorage"},
    {4, "i16", "int16", 2, DTypeKind::Signed, 0, "I16", "i2", 3, 2, "torch.ShortStorage"},
    {5, "i32", "int32", 4, DTypeKind::Signed, 0, "I32", "i4", 4, 3, "torch.IntStorage"},
    {6, "i64", "int64", 8, DTypeKind::Signed, 0, "I64", "i8", 5, 4, "torch.LongStorage"},
    {7, "f16", "float16", 2, DTypeKind::Float, 2, "F16", "f2", 6, 5, "torch.HalfStorage"},
    {8, "bf16", "bfloat16", 2, DTypeKind::Float, 4, "BF16", "", 13, 15, "torch.BFloat16Storage"},
    {9, "f32", "float32", 4, DTypeKind::Float, 2, "F32", "f4", 7, 6, "torch.FloatStorage"},
    {10, "f64", "float64", 8, DTypeKind::Float, 2, "F64", "f8", 8, 7, "torch.DoubleStorage"},
    {11, "u16", "uint16", 2, DTypeKind::Unsigned, 1, "U16", "u2", 28, 27, "torch.uint16"},
    {12, "u32", "uint32", 4, DTypeKind::Unsigned, 1, "U32", "u4", 34, 28, "torch.uint32"},
    {13, "u64", "uint64", 8, DTypeKind::Unsigned, 1, "U64", "u8", 35, 29, "torch.uint64"},
    {kFloat8Bit | 1, "f8e4m3fn", "float8_e4m3fn", 1, DTypeKind::Float8, 10, "F8_E4M3", "", 29, 24,
     "torch.float8_e4m3fn"},
    {kFloat8Bit | 2, "f8e5m2", "float8_e5m2", 1, DTypeKind::Float8, 12, "F8_E5M2", "", 30, 23,
     "torch.float8_e5m2"},
    {kFloat8Bit | 3, "f8e4m3fnuz", "float8_e4m3fnuz", 1, DTypeKind::Float8, 11, "F8_E4M3FNUZ", "",
     31, 26, "torch.float8_e4m3fnuz"},
    {kFloat8Bit | 4, "f8e5m2fnuz", "float8_e5m2fnuz", 1, DTypeKind::Float8, 13, "F8_E5M2FNUZ", "",
     32, 25, "torch.float8_e5m2fnuz"},
    {kFloat8Bit | 5, "f8e8m0fnu", "float8_e8m0fnu", 1, DTypeKind::Float8, 14, "F8_E8M0", "", 33, 44,
     "torch.float8_e8m0fnu"},
    {kComplexBit | 7, "c32", "complex32", 4, DTypeKind::Complex, 5, "", "", 9, 8, ""},
    {kComplexBit | 9, "c64", "complex64", 8, DTypeKind::Complex, 5, "", "", 10, 9, ""},
    {kComplexBit | 10, "c128", "complex128", 16, DTypeKind::Complex, 5, "", "", 11, 10, ""},
});

/// The row with this value in that column, or null. No row has an empty spelling.
template <typename Column>
constexpr const DTypeInfo* findDType(Column DTypeInfo::* column,
                                     std::type_identity_t<Column> value) {
  if (value == Column{}) return nullptr;
  for (const DTypeInfo& row : kDTypes) {
    if (row.*column == value) return &row;
  }
  return nullptr;
}

/// The row for an `aotc_dtype`, or null.
template <typename DLDataType>
constexpr const DTypeInfo* findDType(DLDataType dtype) {
  for (const DTypeInfo& row : kDTypes) {
    if (row.dlpack == dtype.code && row.bytes * 8 == dtype.bits && dtype.lanes == 1) return &row;
  }
  return nullptr;
}

}  // namespace aotc::loader
