// Half-precision numbers, from their bits.
#pragma once

#include <bit>
#include <cstdint>

namespace aotc::support {

inline float fromBFloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

/// Not by `_Float16`, whose conversion calls libgcc 12. The wheel runs with libgcc 11.
inline float fromFloat16(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const uint32_t fraction = bits & 1023;
  float magnitude = static_cast<float>(fraction) * 0x1p-24F;
  if (exponent != 0) {
    const uint32_t biased = exponent == 31 ? 255 : exponent + 112;
    magnitude = std::bit_cast<float>(biased << 23 | fraction << 13);
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace aotc::support
