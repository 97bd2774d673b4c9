// One block's part of a matrix product, through tiles in shared memory.
#pragma once

#include "kernels/cuda/ptx.h"

namespace aotc::kernels::cuda {

struct TiledProduct {
  static constexpr int kThreads = 256;
  /// The rows of a block, and its columns.
  static constexpr int kSide = 64;

  struct Element {
    Val exists;
    /// Is called only where it does.
    std::function<Val()> load;
  };

  struct Operand {
    /// Whether neighbours along the depth lie side by side, rather than those along the other side.
    bool liesAlongDepth;
    /// `side` is an i32 within the block, and `depth` an i64, which may be past the end.
    std::function<Element(const Val& side, const Val& depth)> locate;
  };

  static Element inMemory(const Val& pointer, const Val& exists) {
    return {exists, [pointer] { return pointer.code->load(pointer); }};
  }

  /// Of both operands.
  DType dtype;
  Operand lhs;
  Operand rhs;
  Val depth;
  /// Is given each sum, in f32 for half precision, at an i32 row and column within the block.
  std::function<void(const Val& row, const Val& column, const Val& sum)> finish;
};

/// Half precision goes to tensor cores.
void emit(Code& code, const TiledProduct& product);

}  // namespace aotc::kernels::cuda
