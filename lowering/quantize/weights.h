// Rounding weights to codes. That is done when they are prepared, like any other work on constants.
#pragma once

#include "lowering/quantize/codes.h"

namespace aotc::lowering {

/// The greatest code that rounding gives. An E4M3 number is stated as `NarrowFloats` says.
inline constexpr int kGreatestInt8 = 127;
inline constexpr double kGreatestFloat8 = 448 * 0x1p-8;

/// Floats that are computed wherever they are read, since a copy would be the largest tensor of
/// all.
struct Weights {
  Builder* builder;
  Shape shape;
  ElementFn element;
  /// Rounding them fails by this name, unless all are finite.
  std::string name;
};

/// To i8s, with a scale for each position along `columns`. `pairs` is the dimension along which
/// they are to keep to `Quantization::boundsPairs`, if any.
Quantization roundToBytes(const Weights& weights, int columns, std::optional<int> pairs);

/// A matrix of [depth, columns], to E4M3 numbers with a scale for each column.
Quantization roundToFloat8(const Weights& weights);

struct Rounded {
  Quantization quantization;
  /// What each column is to be multiplied by besides.
  std::optional<Tensor> columnScales;
};

/// A matrix of [depth, columns], to codes of so many bits in blocks along the depth. A search finds
/// each block's scale and zero, in which an error counts by the `importance` of its row.
Rounded roundToBlocks(const Weights& weights, int bits, const std::optional<Tensor>& importance);

/// The mean of each row of such a matrix.
Tensor meansOfRows(const Weights& weights);

/// How large each row is, near 1 on average. Training tends to leave small the weights that meet
/// large activations. So it evens out both to divide the row by this, and multiply those by it.
Tensor sizesOfRows(const Weights& weights);

}  // namespace aotc::lowering
