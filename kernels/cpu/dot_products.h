// The ways in which processors multiply two words of four bytes, or of two bfloat16s, and add the
// products up. Those for bytes all give the same integers.
#pragma once

#include "kernels/cpu/microkernel.h"

namespace aotc::kernels {

struct DotProduct {
  /// Takes a vector of u32s to what `add` wants of it in one pass.
  using Part = std::function<Val(const Val& words, int pass)>;

  /// Of bytes, the first operand is the unsigned one.
  std::function<Val(const Val& sums, const Val& first, const Val& second)> add;
  /// How many times `add` is needed for two words.
  int passes = 1;
  Part first = [](const Val& words, int /*pass*/) { return words; };
  Part second = first;
  /// Whether the sums are too great by what a first operand of zeros gives.
  bool isBiased = false;
};

namespace dot {

DotProduct x86BFloat16(const TileForm& form, const Target& target);
DotProduct armBFloat16(const TileForm& form, const Target& target);
DotProduct widenedBFloat16(const TileForm& form, const Target& target);

DotProduct vnni(const TileForm& form, const Target& target);
DotProduct armMixed(const TileForm& form, const Target& target);
DotProduct armSigned(const TileForm& form, const Target& target);
/// For any processor.
DotProduct inPairs(const TileForm& form, const Target& target);

}  // namespace dot
}  // namespace aotc::kernels
