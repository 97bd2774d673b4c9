#include "ir/dtype.h"

#include <array>

namespace aotc::ir {
namespace {

enum class Kind : uint8_t { Bool, Unsigned, Signed, Float, Complex };

struct Traits {
  std::string_view name;
  int bytes;
  Kind kind;
};

constexpr std::array<Traits, 16> kTraits = {{
    {"bool", 1, Kind::Bool},
    {"u8", 1, Kind::Unsigned},
    {"i8", 1, Kind::Signed},
    {"i16", 2, Kind::Signed},
    {"i32", 4, Kind::Signed},
    {"i64", 8, Kind::Signed},
    {"f16", 2, Kind::Float},
    {"bf16", 2, Kind::Float},
    {"f32", 4, Kind::Float},
    {"f64", 8, Kind::Float},
    {"u16", 2, Kind::Unsigned},
    {"u32", 4, Kind::Unsigned},
    {"u64", 8, Kind::Unsigned},
    // Those of complex.h.
    {"c32", 4, Kind::Complex},
    {"c64", 8, Kind::Complex},
    {"c128", 16, Kind::Complex},
}};

const Traits& traits(DType dtype) { return kTraits.at(static_cast<size_t>(dtype) - 1); }

}  // namespace

std::string_view name(DType dtype) { return traits(dtype).name; }

std::optional<DType> parseDType(std::string_view text) {
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (kTraits[i].name == text) return static_cast<DType>(i + 1);
  }
  return std::nullopt;
}

int byteSize(DType dtype) { return traits(dtype).bytes; }
bool isFloat(DType dtype) { return traits(dtype).kind == Kind::Float; }
bool isInteger(DType dtype) {
  return traits(dtype).kind == Kind::Unsigned || traits(dtype).kind == Kind::Signed;
}
bool isSigned(DType dtype) { return isFloat(dtype) || traits(dtype).kind == Kind::Signed; }

}  // namespace aotc::ir
