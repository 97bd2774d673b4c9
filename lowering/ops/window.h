// The geometry that convolutions, pools and patches share.
#pragma once

#include <functional>

#include "lowering/ops/table.h"

namespace aotc::lowering {

/// The last `count` sizes or indices, and all those before them.
inline Index lastOf(const Index& all, size_t count) {
  return sliceOf(all, all.size() - count, all.size());
}
inline Index beforeLast(const Index& all, size_t count) {
  return sliceOf(all, 0, all.size() - count);
}

/// A window that slides over an image. A *place* is where the window is, a *tap* is one of its
/// elements, and a *position* is an element of the image.
struct Window {
  Shape kernel;
  Shape stride;
  Shape padding;
  Shape dilation;

  /// From the call's parameters of these names. An empty stride is the kernel's size.
  static Window of(const Call& call, const Shape& kernel);

  size_t dims() const { return kernel.size(); }
  /// From the first tap to the last, inclusive.
  Sym span(size_t d) const { return (kernel.at(d) - 1) * dilation.at(d) + 1; }
  /// How many places there are in an image padded on both sides. With `partial`, the last window
  /// may overhang the padding.
  Shape places(Builder& builder, const Shape& image, bool partial = false) const;
  /// It may lie in the padding.
  Index position(const Index& place, const Index& tap) const;
  /// Sums `term(place, tap)` over the taps that fall on `position`.
  Expr sumAt(const Index& position, const Shape& places,
             const std::function<Expr(const Index&, const Index&)>& term) const;
};

}  // namespace aotc::lowering
