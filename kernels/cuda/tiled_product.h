// One block's part of a matrix product, through tiles in shared memory.
#pragma once

#include "kernels/cuda/ptx.h"

namespace aotc::kernels::cuda {

struct TiledProduct {
  static constexpr int kThreads = 256;
  /// The rows of a block, and its columns.
  static constexpr int kSide = 64;

  struct Operand {
    Val pointer;
    /// Whether neighbours along the depth lie side by side, rather than those along the other side.
    bool liesAlongDepth;
    /// The offset of an element, and whether it exists. `side` is an i32 within the block, and
    /// `depth` an i64, which may be past the end.
    std::function<std::pair<Val, Val>(const Val& side, const Val& depth)> locate;
  };

  Operand lhs;
  Operand rhs;
  Val depth;
  /// Is given each sum, in f32 for half precision, at an i32 row and column within the block.
  std::function<void(const Val& row, const Val& column, const Val& sum)> finish;
};

/// Half precision goes to tensor cores.
void emit(Code& code, const TiledProduct& product);

}  // namespace aotc::kernels::cuda
