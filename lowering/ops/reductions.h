// Reductions, for lowerings to compose.
#pragma once

#include <functional>
#include <vector>

#include "lowering/ops/table.h"

namespace aotc::lowering {

/// Which dimensions of a tensor are reduced.
class Axes {
 public:
  /// Dimensions may count from the end.
  Axes(const Tensor& x, const std::vector<int64_t>& dims);
  /// The dimensions from `first` on.
  static Axes from(const Tensor& x, int first);
  /// By the call's `dim`. None, an empty list or no such parameter means all of them.
  static Axes of(const Call& call);

  Shape extents() const;
  /// How many elements go into each result.
  Sym count() const { return product(extents()); }
  /// Combines `element`, a function of the tensor's index. The reduced dimensions stay, with
  /// size 1.
  Tensor reduce(Op combine, const ElementFn& element) const;
  /// The mean of `element`, likewise.
  Tensor mean(const ElementFn& element) const;
  /// The position along the reduced dimensions, counted row-major.
  Sym position(const Index& index) const;
  /// The first of the elements that are reduced along with this one.
  Index first(Index index) const;
  /// Drops the reduced dimensions from a result, unless `keep`.
  Tensor finish(const Tensor& reduced, bool keep) const;

 private:
  Builder* builder_;
  Shape shape_;
  std::vector<bool> reduced_;
};

/// Integers are summed and multiplied as i64 unless the call says otherwise.
DType totalType(const Call& call);
/// Bools add as "or" and multiply as "and".
Op onBools(Op combine, DType dtype);
/// The sum of the elements, each first converted to `dtype`. The reduced dimensions stay.
Tensor sumOver(const Tensor& x, const Axes& axes, DType dtype);

/// The greatest element of an i64 tensor, and at least 0, as a size.
Sym measureGreatest(const Tensor& x, int64_t hint = 1);

/// The mean of the elements in `dtype`, and their mean squared deviation from it.
struct Moments {
  Tensor mean;
  Tensor variance;
};
Moments moments(const Tensor& x, const Axes& axes, DType dtype);

/// See `prim::Scan`. `step` gets the index and the previous step.
Tensor scan(const Tensor& like, int64_t dim, DType dtype, const Expr& initial,
            const std::function<Expr(const Index&, const Expr&)>& step);
/// The running total of integers or bools, as i64.
Tensor runningCount(const Tensor& x, int64_t dim);

}  // namespace aotc::lowering
