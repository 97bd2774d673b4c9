#pragma once

#include "lowering/ops/builder.h"

namespace aotc::lowering {

enum class Softmax : uint8_t {
  Plain,
  Log,
  Safe,  ///< Gives zeros where every element is minus infinity.
};

/// The result has the dtype of `x`.
Tensor softmax(const Tensor& x, int64_t dim, Softmax kind);

}  // namespace aotc::lowering
