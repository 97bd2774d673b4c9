#include "ir/dtype.h"

#include <array>

#include "loader/format/dtypes.h"
#include "support/compiler_error.h"

namespace aotc::ir {
namespace {

using loader::DTypeInfo;
using Kind = loader::DTypeKind;

constexpr auto kByNumber = [] {
  std::array<const DTypeInfo*, 256> rows{};
  for (const DTypeInfo& row : loader::kDTypes) rows.at(row.number) = &row;
  return rows;
}();

const DTypeInfo& infoOf(DType dtype) {
  if (const DTypeInfo* row = kByNumber[static_cast<uint8_t>(dtype)]) return *row;
  throw InternalError("there is no dtype numbered {}", static_cast<int>(dtype));
}

}  // namespace

std::string_view name(DType dtype) { return infoOf(dtype).irName; }

std::optional<DType> parseDType(std::string_view text) {
  const DTypeInfo* row = loader::findDType(&DTypeInfo::irName, text);
  return row != nullptr ? std::optional(static_cast<DType>(row->number)) : std::nullopt;
}

int byteSize(DType dtype) { return infoOf(dtype).bytes; }
bool isFloat(DType dtype) { return infoOf(dtype).kind == Kind::Float; }
bool isInteger(DType dtype) {
  return infoOf(dtype).kind == Kind::Unsigned || infoOf(dtype).kind == Kind::Signed;
}
bool isSigned(DType dtype) { return isFloat(dtype) || infoOf(dtype).kind == Kind::Signed; }

}  // namespace aotc::ir
