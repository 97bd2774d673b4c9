#include "lowering/quantize/formats.h"

namespace aotc::lowering {
namespace {

using enum ir::DType;

constexpr int kLowBits = 4;
constexpr int64_t kEachByte = 0x01010101;

DType unsignedOf(DType dtype) { return byteSize(dtype) == 1 ? U8 : U16; }
Expr u32(const Sym& number) { return cast(indexValue(number), U32); }

/// A word of the plane that has `width` bits of each code, from bit `from` up.
Expr planeWord(const Sym& which, int from, int width, const BitPlanes::Element& code) {
  const int steps = 8 / width;
  return reduce(Op::Or, {steps, 4}, [&](const Index& k) {
    const Expr bits =
        (cast(code((which * steps + k[0]) * 4 + k[1]), U32) >> from) & ((1 << width) - 1);
    return bits << u32(k[0] * width + k[1] * 8);
  });
}

/// Where an f16 has the lowest bit of a narrow float.
int lowestBitOf(const NarrowFloats& format) { return format.bits == 8 ? 7 : 9; }
int magnitudeOf(const NarrowFloats& format) { return (1 << (format.bits - 1)) - 1; }

// The scale's nine bits become those of an f32 by this shift, and this offset of the exponent.
constexpr int kScaleShift = 17;
constexpr int64_t kLeastScaleBits = int64_t{127 - 8} << 23;
constexpr int kZeroBits = 7;
constexpr int kGreatestZero = (1 << kZeroBits) - 1;

}  // namespace

Expr wordOf(int count, const std::function<Expr(int)>& part) {
  Expr word;
  for (int j = 0; j < count; ++j) {
    const Expr own = part(j);
    const Expr bits = cast(bitcast(own, unsignedOf(own.dtype())), U32);
    word = j == 0 ? bits : word | (bits << (8 * byteSize(own.dtype()) * j));
  }
  return word;
}

Expr interleaved(const Sym& which, int count, const std::function<Expr(const Sym&)>& element) {
  if (count == 1) return element(which);
  return wordOf(count, [&](int j) { return element(which * count + j); });
}

Expr partOf(const Expr& word, const Sym& which, DType dtype) {
  return bitcast(cast(word >> u32(which * 8 * byteSize(dtype)), unsignedOf(dtype)), dtype);
}

Expr BitPlanes::word(const Sym& which, const Element& code) const {
  const Expr low = planeWord(min(which, kLowBits - 1), 0, kLowBits, code);
  if (bits == kLowBits) return low;
  return guarded(less(which, kLowBits), low,
                 planeWord(max(which - kLowBits, 0), kLowBits, bits - kLowBits, code));
}

Expr BitPlanes::fourCodes(const Sym& step, const Element& word) const {
  const auto plane = [&](int firstWord, int width) {
    const int steps = 8 / width;
    return (word(firstWord + floorDiv(step, steps)) >> u32(mod(step, steps) * width)) &
           u32(((1 << width) - 1) * kEachByte);
  };
  const Expr low = plane(0, kLowBits);
  return bits == kLowBits ? low : low | (plane(kLowBits, bits - kLowBits) << kLowBits);
}

Expr BitPlanes::code(const Sym& which, const Element& word) const {
  return partOf(fourCodes(floorDiv(which, 4), word), mod(which, 4), U8);
}

Expr NarrowFloats::half(const Expr& code) const {
  const int lowest = lowestBitOf(*this);
  const int unused = 8 - bits;
  const Expr extended = cast(bitcast(code << unused, I8), I16);
  return bitcast((extended << (lowest - unused)) & (0x8000 | (magnitudeOf(*this) << lowest)), F16);
}

Expr NarrowFloats::code(const Expr& half) const {
  const Expr all = bitcast(half, U16);
  return cast(((all >> 15) << (bits - 1)) | ((all >> lowestBitOf(*this)) & magnitudeOf(*this)), U8);
}

Expr CompactTerms::scale(const Expr& both) {
  return bitcast(((cast(both, U32) >> kZeroBits) << kScaleShift) + u32(kLeastScaleBits), F32);
}

Expr CompactTerms::zero(const Expr& both) const {
  return cast(cast(both, I32) & kGreatestZero, F32) * (1.0 / (1 << (kZeroBits - bits)));
}

Expr CompactTerms::nearest(const Expr& scale, const Expr& middle) const {
  const Expr held = bitcast(clamp(scale, 0x1p-8, 0x1.fcp-1), U32);
  const Expr high = ((held - u32(kLeastScaleBits - (1 << (kScaleShift - 1)))) >> kScaleShift)
                    << kZeroBits;
  const Expr zero = ((1 << bits) - 1) / 2.0 - middle / CompactTerms::scale(cast(high, U16));
  const Expr low = cast(clamp(round(zero * (1 << (kZeroBits - bits))), 0, kGreatestZero), I32);
  return cast(high | bitcast(low, U32), U16);
}

}  // namespace aotc::lowering
