// The attention that cuDNN may do in place of a kernel: over plain strided tensors of half
// precision, with no mask but a causal one.
#pragma once

#include <optional>

#include "lowering/schedule/kernel.h"

namespace aotc::lowering {

struct PlainAttention {
  /// Dense along its depth.
  struct Operand {
    /// A load of its first element.
    Expr first;
    /// Along the batch, the heads and the length.
    Shape strides;
  };

  Operand result, query, key, value;
  /// How many heads share each key and value.
  int64_t group;
  bool isCausal;
  /// Depends on nothing but sizes.
  Expr scale;
};

/// None too if its sequences are always short.
std::optional<PlainAttention> plainAttentionOf(const Kernel& kernel);

}  // namespace aotc::lowering
