// Half-precision numbers, from their bits.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace aotc::cli {

inline float fromBFloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float fromFloat16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t rest = (bits & 0x7fffU) << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000U | rest);
  return std::ldexp(std::bit_cast<float>(sign | rest), 127 - 15);
}

}  // namespace aotc::cli
