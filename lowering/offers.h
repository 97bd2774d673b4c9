// Work that is offered to a vendor's library, where doing without that takes many kernels. An offer
// is a call to the host, which says whether it has done the work. A branch follows, whose first
// side passes the library's result on, and whose other side has our own loops.
#pragma once

#include <functional>
#include <vector>

#include "lowering/names.h"

namespace aotc::lowering {

class Builder;
struct Tensor;

/// Transforms along the last dimensions of row-major tensors, with no scaling. Complex numbers are
/// pairs.
struct FourierOffer {
  static constexpr size_t kMostDimensions = 3;

  Shape lengths;
  /// Whether it takes real numbers and gives half of the last dimension's frequencies or, if it is
  /// inverse, the reverse. Then it relies on their symmetry.
  bool isReal = false;
  bool isInverse = false;

  /// Of a node that `isOffer`.
  static FourierOffer of(const Node& node);
};

/// The library's result or, if none takes the work, that of `fallback`, which has this `shape`.
Tensor offer(const FourierOffer& work, const Tensor& input, const Shape& shape,
             const std::function<Tensor()>& fallback);

bool isOffer(const Node& node);

/// The nodes, with only their fallbacks in place of the offers that are `chosen`.
std::vector<Node> withoutOffers(const Graph& graph, std::vector<Node> nodes,
                                const std::function<bool(const Node&)>& chosen);

}  // namespace aotc::lowering
