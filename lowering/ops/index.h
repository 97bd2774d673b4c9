// Positions held in tensors, for the operators that read and write at them.
#pragma once

#include <utility>
#include <vector>

#include "lowering/ops/table.h"

namespace aotc::lowering {

/// `x[indices]`, where a missing index is a whole dimension, a mask stands for the positions of its
/// true elements, and the positions broadcast together.
class AdvancedIndex {
 public:
  /// By the call's `self` and `indices`. Positions out of range fail the call, unless `clamps`.
  explicit AdvancedIndex(const Call& call, bool clamps = false);

  Shape shape() const;
  /// The load of `self` that an index into `shape()` stands for.
  Expr element(const Index& index) const;

 private:
  Expr lookUp(size_t next, const Index& common, const Index& source) const;

  Tensor x_;
  bool clamps_;
  std::vector<std::pair<size_t, Tensor>> indexed_;
  Shape common_;
  size_t start_ = 0;
};

bool isMask(const Tensor& x);
/// The element of `x` at `index`, but at `position` along `axis`, after checking that.
Expr along(const Tensor& x, const Index& index, int axis, const Expr& position,
           bool countsFromEnd = false);
/// Requires `inner` to be no larger than `outer` in any dimension but `except`.
void requireWithin(const Tensor& inner, const Tensor& outer, int except);
/// Requires a mask to have the sizes of the dimensions of `x` from `first` on.
void requireMaskFits(const Tensor& mask, const Tensor& x, size_t first);

}  // namespace aotc::lowering
