// Reading all the channels of an image between its pixels.
#pragma once

#include "lowering/ops/elementwise.h"
#include "lowering/ops/sampling.h"

namespace aotc::lowering::torchvision {

/// Along one dimension, the two elements that each sample draws on. Both are [sample..., 2], and
/// an index of -1 reads 0.
struct Taps {
  Tensor indices;
  Tensor weights;
};

/// `plane` is an image of `x` and a channel. Each of the other two indices names a sample.
inline Expr interpolate(const Tensor& x, const Index& plane, const Taps& rows, const Index& row,
                        const Taps& columns, const Index& column) {
  std::optional<Expr> sum;
  for (int64_t corner = 0; corner < 4; ++corner) {
    const Index down = concat(row, {corner / 2});
    const Index across = concat(column, {corner % 2});
    const Expr element = atClamped(rows.indices(down), x.size(2), [&](const Sym& h) {
      return atClamped(columns.indices(across), x.size(3),
                       [&](const Sym& w) { return x(concat(plane, {h, w})); });
    });
    const Expr isOutside = (rows.indices(down) | columns.indices(across)) < 0;
    const Expr term = rows.weights(down) * columns.weights(across) *
                      select(isOutside, 0, cast(element, rows.weights.dtype));
    sum = sum ? *sum + term : term;
  }
  return sum.value();
}

inline Order channelsLast() { return {0, 2, 3, 1}; }

/// `x`, with each pixel's channels together if it is worth a copy for so many reads of a pixel.
inline Tensor forReadingPixels(const Tensor& x, const Sym& reads) {
  constexpr int64_t kCopiesPerGather = 4;
  if (reads.hint() * kCopiesPerGather < product(without(x.shape, 1)).hint()) return x;
  return x.builder->stored(x.shape, channelsLast(), x);
}

}  // namespace aotc::lowering::torchvision
