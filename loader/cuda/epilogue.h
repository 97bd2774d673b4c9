// A kernel of the loader's own, for the part of a convolution's epilogue that cuDNN leaves undone.
#pragma once

#include "loader/cuda/plan.h"

namespace aotc::loader::cuda {

class Epilogue {
 public:
  /// The driver compiles it, for a float dtype. Throws LibraryError.
  Epilogue(const Device& device, int64_t dtype);

  /// Adds the bias and the addend to a result of fewer than 2^31 elements, where they are not null,
  /// and then may apply ReLU, which keeps NaN. Throws Error.
  void run(const Operands& operands, int64_t rows, int64_t columns, bool relu, void* stream) const;

 private:
  const Device& device_;
  Handle module_;
  void* function_ = nullptr;
};

}  // namespace aotc::loader::cuda
