// The tables of weights with which images are resized, a dimension at a time.
#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <string_view>

#include "lowering/ops/builder.h"

namespace aotc::lowering {

/// How one dimension is resized.
struct Resize {
  Builder* builder;
  int axis;
  Sym from;
  Sym to;
  /// Where it is given, it places the samples, whatever the rounding of `to`.
  std::optional<double> factor;
  bool alignsCorners;
  /// Of coordinates and weights.
  DType dtype;
  /// Whether no dimension of the image grows.
  Sym onlyShrinks;

  Expr real(const Sym& number) const { return cast(indexValue(number), dtype); }

  /// The distance between results, in elements of the input.
  Expr step() const {
    if (alignsCorners) return select(condition(less(1, to)), real(from - 1) / real(to - 1), 0);
    return factor ? constant(dtype, 1 / *factor) : real(from) / real(to);
  }
  /// A whole number that is at least `step()` and at least 1.
  Sym longestStep() const {
    if (alignsCorners) return max(ceilDiv(from - 1, max(to - 1, 1)), 1);
    return factor ? static_cast<int64_t>(std::ceil(1 / *factor)) : max(ceilDiv(from, to), 1);
  }
  /// Where a result lies, with the input's elements at whole numbers.
  Expr source(const Sym& result) const {
    return alignsCorners ? step() * real(result) : step() * (real(result) + 0.5) - 0.5;
  }
};

/// Each result is a weighted sum of neighbouring elements; those past an edge repeat it.
struct Filter {
  Tensor first;    ///< [result]
  Tensor weights;  ///< [result, tap]
  /// [result]: how many taps count. Without it all do, and they are few.
  std::optional<Tensor> counts;
};

Filter linearFilter(const Resize& resize);
Filter cubicFilter(const Resize& resize);
Filter antialiasedLinearFilter(const Resize& resize);
Filter antialiasedCubicFilter(const Resize& resize);
Filter lanczosFilter(const Resize& resize);
/// OpenCV's INTER_AREA.
Filter areaFilter(const Resize& resize);

using FilterOf = Filter (*)(const Resize&);

/// An operator that resizes so many dimensions with a filter, and that has a backward one.
struct FilteredResize {
  std::string_view name;
  int dims;
  FilterOf filterOf;
};

inline constexpr std::array<FilteredResize, 7> kFilteredResizes = {{
    {"upsample_linear1d", 1, linearFilter},
    {"upsample_bilinear2d", 2, linearFilter},
    {"upsample_trilinear3d", 3, linearFilter},
    {"upsample_bicubic2d", 2, cubicFilter},
    {"_upsample_bilinear2d_aa", 2, antialiasedLinearFilter},
    {"_upsample_bicubic2d_aa", 2, antialiasedCubicFilter},
    {"_upsample_lanczos2d_aa", 2, lanczosFilter},
}};

/// The last parameters of an operator that resizes one, two or three dimensions.
inline constexpr std::array kScaleParameters = {"scales=None", "scales_h=None, scales_w=None",
                                                "scales_d=None, scales_h=None, scales_w=None"};

/// The form in which eager applies a filter to bytes: i32 weights, with as many fraction bits as
/// let the largest fit in 16.
struct FixedPointFilter {
  Filter filter;
  Expr fractionBits;
};
FixedPointFilter toFixedPoint(const Filter& filter, const Resize& resize);

}  // namespace aotc::lowering
