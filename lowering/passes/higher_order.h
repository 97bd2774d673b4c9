// Operators that take graphs: branches, loops, calls, and regions that set a mode.
#pragma once

#include <optional>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// What those operators need from the pass that lowers everything else.
class BlockLowerer {
 public:
  virtual Tensor lowered(Value value) = 0;
  /// Lowers the block's nodes where the builder stands, and returns its results.
  virtual Tensors inlined(const Block& block, const Tensors& arguments) = 0;

  /// Whether the nodes being lowered were traced under `torch.autocast`.
  bool autocasts = false;

 protected:
  ~BlockLowerer() = default;
};

/// The node's results, if it is one of those operators. Throws Unsupported.
std::optional<Tensors> lowerHigherOrder(Builder& builder, const Node& node, BlockLowerer& blocks);

}  // namespace aotc::lowering
