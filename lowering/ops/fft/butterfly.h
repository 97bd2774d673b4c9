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

/// `lowering::pick`, of each part.
Complex pick(const std::vector<Complex>& cases, const Sym& position);

/// The fewest lengths of butterflies that multiply to `length`, the longest first. None if it has a
/// prime factor that is too large for one.
std::optional<std::vector<int>> radicesOf(int64_t length);

}  // namespace aotc::lowering::fft
