// Conversions of the narrow floating types, which are held as their bits.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace emulator {

struct Half {
  static float widen(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }
  static uint16_t narrow(float x) {
    return std::isnan(x) ? 0x7fff : std::bit_cast<uint16_t>(static_cast<_Float16>(x));
  }
};

struct BFloat {
  static float widen(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
  static uint16_t narrow(float x) {
    const auto bits = std::bit_cast<uint32_t>(x);
    return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

/// Ten bits of mantissa, with ties away from zero.
inline float roundToTf32(float x) {
  return std::isnan(x) ? x : std::bit_cast<float>((std::bit_cast<uint32_t>(x) + 0x1000) & ~0x1fffU);
}

/// Rounding the result to a narrower type gives what rounding `x` itself would.
template <class Wide>
float roundToOdd(Wide x) {
  const auto nearest = static_cast<float>(x);
  if (nearest == x || std::isnan(x)) return nearest;
  const bool overshot = x > 0 ? nearest > x : nearest < x;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - overshot) | 1);
}

}  // namespace emulator
