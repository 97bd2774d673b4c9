// Fourier transforms of tensors that may be complex, as complex/parts.h has those.
#pragma once

#include <vector>

#include "lowering/ops/fft/transform.h"
#include "lowering/ops/table.h"

namespace aotc::lowering::fft {

/// What the result is divided by. They are numbered as in ATen.
enum class Normalization : uint8_t { None, RootOfCount, Count };

/// A transform along any number of dimensions. If it takes or gives real numbers, the last of
/// `dims` is the one that has half of its frequencies.
struct Fourier {
  Kind kind = Kind::ComplexToComplex;
  Direction direction = Direction::Forward;
  Normalization normalization = Normalization::None;
  std::vector<int64_t> dims;
  Shape lengths;
  /// For real input: whether to leave out the frequencies that follow by symmetry.
  bool isOneSided = true;
  /// The dimension that eager has innermost in the result, if that is known.
  std::optional<int> innermost;
};

/// Computes in `dtype`, which is f32 or f64.
Tensor fourier(const Tensor& x, const Fourier& how, DType dtype);

void addFourierOperators(OperatorTable& ops);
void addShortTimeOperators(OperatorTable& ops);

}  // namespace aotc::lowering::fft
