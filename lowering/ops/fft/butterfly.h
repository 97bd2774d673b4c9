// Short discrete Fourier transforms, written out as expressions.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "lowering/ops/complex/numbers.h"

namespace aotc::lowering::fft {

/// The sign of the exponent.
enum class Direction : int8_t { Forward = -1, Inverse = 1 };

/// The transform of `x`, with no scaling.
std::vector<Complex> butterfly(const std::vector<Complex>& x, Direction direction);

/// A part of `cases[position]`. Back ends unroll such a choice, and share what its cases have in
/// common.
Expr pick(const std::vector<Complex>& cases, const Sym& position, const Sym& part);

/// The fewest lengths of butterflies that multiply to `length`, the longest first. None if it has a
/// prime factor that is too large for one.
std::optional<std::vector<int>> radicesOf(int64_t length);

}  // namespace aotc::lowering::fft
