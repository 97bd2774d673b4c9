// A kernel of the loader's own, for the part of a convolution's epilogue that cuDNN leaves undone.
#pragma once

#include "loader/cuda/plan.h"

namespace aotc::loader::cuda {

class Epilogue {
 public:
  static std::string ptxFor(int64_t dtype);

  /// The driver compiles it, for a float dtype. Throws LibraryError.
  Epilogue(const Device& device, int64_t dtype);

  /// Adds the bias and the addend to an aligned result of under 2^31 elements, where they are not
  /// null, and then may apply ReLU, which keeps NaN. Throws Error.
  void run(const Operands& operands, int64_t rows, int64_t columns, bool relu, void* stream) const;

 private:
  const Device& device_;
  Handle module_;
  void* function_ = nullptr;
  /// A faster one for ReLU alone, or null, and how many elements each of its threads takes.
  void* relu_ = nullptr;
  uint32_t lanes_ = 1;
};

}  // namespace aotc::loader::cuda
