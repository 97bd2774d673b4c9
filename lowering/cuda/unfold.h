// Restates a convolution for cuDNN, which pads both sides alike, and whose fast kernels read whole
// vectors of channels.
#pragma once

#include <functional>
#include <utility>

#include "lowering/direct.h"

namespace aotc::lowering {

/// Operands and a window that give the same sums.
struct Unfolded {
  /// With its channels second, as in ATen.
  struct Operand {
    static Operand of(const Tensor& x);

    Shape shape;
    /// Whether there is an element at an index, and that element. Elsewhere there are zeros.
    std::function<std::pair<Sym, Expr>(const Index&)> at;
  };

  Operand input;
  Operand weight;
  prim::Product::Window window;
};

/// Uneven padding moves into the input. Where there are few channels, as in a network's stem, the
/// taps along the last dimensions become channels too. The result refers to `c`.
Unfolded unfold(const Convolution& c);

}  // namespace aotc::lowering
