// How narrow numbers lie in u32s. Lowering packs them, and kernels take them apart again.
#pragma once

#include <functional>

#include "lowering/names.h"

namespace aotc::lowering {

/// The parts, of one or two bytes each, from the lowest bits up.
Expr wordOf(int count, const std::function<Expr(int)>& part);
/// The element at `which` of a panel that keeps `count` neighbours together: their word, or the
/// one.
Expr interleaved(const Sym& which, int count, const std::function<Expr(const Sym&)>& element);
/// The reverse of `wordOf`.
Expr partOf(const Expr& word, const Sym& which, DType dtype);

/// Thirty-two codes in as many u32s as each has bits. The first four words have their low four
/// bits, and any others the rest. Each byte of a word belongs to every fourth code, so a shift and
/// a mask give four neighbours, as a dot product wants them.
struct BitPlanes {
  static constexpr int kCodes = 32;
  /// With four bits, so many neighbours have a word to themselves. No block is shorter.
  static constexpr int kCodesInWord = 8;
  using Element = std::function<Expr(const Sym&)>;

  /// The fewest that it can hold codes of so many bits in.
  static int widthFor(int bits) { return bits <= 4 ? 4 : bits <= 6 ? bits : 8; }

  /// `code` gives u8s.
  Expr word(const Sym& which, const Element& code) const;
  /// The codes from `4 * step` on, as the bytes of a u32.
  Expr fourCodes(const Sym& step, const Element& word) const;
  Expr code(const Sym& which, const Element& word) const;

  int bits;
};

/// Codes that are floats: E4M3 in 8 bits, or E2M1 in 4. Each is stated as the f16 that has the same
/// sign, exponent and fraction, which takes only a shift and a mask, subnormal or not. The biases
/// differ, so that is 2^-8 of an E4M3 number, and 2^-14 of an E2M1 one. None is a NaN.
struct NarrowFloats {
  /// From a u8 to an f16, and back.
  Expr half(const Expr& code) const;
  Expr code(const Expr& half) const;

  int bits;
};

/// The scale and the zero of a block of codes, in a u16. The high nine bits are a float below 1,
/// with three for its exponent. The low seven are the zero, as a fraction of the codes' range.
struct CompactTerms {
  static Expr scale(const Expr& both);
  Expr zero(const Expr& both) const;
  /// The nearest that can be held to this scale, with the codes centred on the value `middle`.
  Expr nearest(const Expr& scale, const Expr& middle) const;

  int bits;
};

}  // namespace aotc::lowering
